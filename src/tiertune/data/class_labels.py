"""The Hub stores a class as a number, and its name in the `huggingface` metadata of the file's schema."""

import json
from collections.abc import Mapping
from typing import Any

from tiertune.data.limits import Unreadable

_LISTS = ("Sequence", "List", "LargeList")
_NO_LABEL = -1


def class_names(metadata: Mapping[bytes, bytes] | None) -> Any:
    """The names by column, nested as the columns are. Empty where no column has any."""
    about = json.loads((metadata or {}).get(b"huggingface", "{}"))
    return _names(about.get("info", {}).get("features"))


def _names(feature: Any) -> Any:
    if isinstance(feature, list):
        return _names(feature[0])
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") in _LISTS:
        return _names(feature["feature"])
    if feature.get("_type") == "ClassLabel":
        return feature.get("names") or {}
    return {key: names for key, member in feature.items() if (names := _names(member))}


def labelled(value: Any, names: Any) -> Any:
    if names and isinstance(value, list):
        return [labelled(item, names) for item in value]
    if names and isinstance(value, dict) and isinstance(names, dict):
        return {key: labelled(item, names.get(key)) for key, item in value.items()}
    if type(value) is not int or not isinstance(names, list):
        return value
    if not _NO_LABEL <= value < len(names):
        raise Unreadable(f"a row has class {value}, but the file names only {len(names)} classes.")
    return None if value == _NO_LABEL else names[value]
