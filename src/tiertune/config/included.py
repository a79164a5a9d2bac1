"""A source's `generate` may name a YAML file. Records hold its keys, as if they were typed in the config."""

import os

from tiertune.config.descent import expanded
from tiertune.config.yaml_files import brief, read_yaml
from tiertune.errors import UserError
from tiertune.files import Json


def with_included_files(given: Json) -> Json:
    data = given.get("data")
    if not isinstance(data, dict) or not isinstance(data.get("sources"), dict):
        return given
    sources = {name: _included(name, source) for name, source in data["sources"].items()}
    return given | {"data": data | {"sources": sources}}


def _included(name: str, source: object) -> object:
    if not isinstance(source, dict) or not isinstance(file := source.get("generate"), str):
        return source
    path = expanded(file.replace("\\", "/"))
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        raise UserError(
            f"data.sources.{name}.generate: there is no file {brief(file)}. "
            "Give its keys, or a YAML file that has them."
        )
    return source | {"generate": read_yaml(path)}
