"""A raw row's values: how they are parsed, looked up and written as text, whatever the file's format."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

from tiertune.data.limits import NESTING_LIMIT, check_nesting
from tiertune.data.reasons import Reason, Rejected

MISSING: Any = object()


class TypedNumber(float):
    """Remembers its spelling: a dose of 2.50 is not written as 2.5."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number

    def __str__(self) -> str:
        return self.spelling


# Python writes a missing cell of a data frame as NaN.
DECODER = json.JSONDecoder(parse_float=TypedNumber, parse_constant=lambda _: None, strict=False)


def parse_json(text: str) -> Any:
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise Rejected(Reason.TOO_DEEP, NESTING_LIMIT) from None
    except ValueError as error:
        raise Rejected(Reason.INVALID_JSON, json_problem(error)) from None
    check_nesting(value)
    return value


def json_problem(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "a number has thousands of digits"
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments"
    if error.doc.startswith(("}", "]"), error.pos) and error.doc[: error.pos].rstrip().endswith(","):
        return "a comma follows the last item"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def structure(value: Any) -> Any:
    """The list or object that a cell holds, as itself or as JSON text."""
    return parse_json(value) if isinstance(value, str) and value.strip() else value


def is_blank(value: object) -> bool:
    return not value or value.isspace() if isinstance(value, str) else value is None or value is MISSING


def is_empty(value: object) -> bool:
    """Blank, or a list or object that holds nothing else."""
    if isinstance(value, (dict, list)):
        return all(map(is_empty, value.values() if isinstance(value, dict) else value))
    return is_blank(value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if is_blank(value) else [value]


def as_lines(value: Any) -> str:
    return "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is MISSING:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Patient ID `, `patient-id` and `patientId` are one field."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", name).casefold()


def first_of(candidates: Iterable[str], names: Collection[str]) -> str | None:
    for name in candidates:
        if name in names:
            return name
    return None


def look_up(value: Any, path: str) -> Any:
    """Follow `a.b.0`. A name applied to a list is applied to each of its items."""
    if isinstance(value, Mapping) and (whole := _member(value, path)) is not MISSING:
        return whole
    name, _, rest = path.partition(".")
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return look_up(parse_json(value), path)
    if isinstance(value, list) and not re.fullmatch(r"-?\d+", name):
        return [found for item in value if (found := look_up(item, path)) is not MISSING] or MISSING
    if isinstance(value, list):
        value = value[int(name)] if -len(value) <= int(name) < len(value) else MISSING
    else:
        value = _member(value, name) if isinstance(value, Mapping) else MISSING
    return look_up(value, rest) if rest and value is not MISSING else value


def key_of(mapping: Mapping[str, Any], name: str) -> str | None:
    if name in mapping:
        return name
    return next((key for key in mapping if plain_name(key) == plain_name(name)), None)


def _member(mapping: Mapping[str, Any], name: str) -> Any:
    return MISSING if (key := key_of(mapping, name)) is None else mapping[key]
