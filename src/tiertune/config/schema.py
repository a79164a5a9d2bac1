"""The config as a JSON Schema, for editors. The rules between keys are left to the loader."""

import json
import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tiertune.config.objectives import SCORED_BY
from tiertune.config.root import Config
from tiertune.files import Json

SCHEMA_FILE = "config.schema.json"
MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
"""Points an editor from a config to the schema beside it."""

_TRUTHS = "|".join(
    re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word)
    for word in ("true", "false", "yes", "no", "on", "off")
)


class _AsYaml(GenerateJsonSchema):
    """YAML 1.1 reads `1e-4` as text and YAML 1.2 reads `yes` so. The loader takes both for what they say."""

    def float_schema(self, schema: Any) -> Json:
        return _or_text(super().float_schema(schema), r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

    def int_schema(self, schema: Any) -> Json:
        return _or_text(super().int_schema(schema), r"[-+]?[0-9][0-9_]*")

    def bool_schema(self, schema: Any) -> Json:
        return _or_text(super().bool_schema(schema), _TRUTHS)

    def dict_schema(self, schema: Any) -> Json:
        made = super().dict_schema(schema)
        return made | ({"additionalProperties": False} if "patternProperties" in made else {})

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _or_text(schema: Json, pattern: str) -> Json:
    return schema | {"type": [schema["type"], "string"], "pattern": f"^({pattern})$"}


def schema() -> Json:
    whole = Config.model_json_schema(schema_generator=_AsYaml)
    tier, source, cascade = (whole["$defs"][name] for name in ("Tier", "Source", "Cascade"))

    keys = tier["properties"]
    keys["objective"]["enum"] = list(SCORED_BY)
    sweep = keys.pop("sweep")
    lists = {
        key: {"description": one.get("description", ""), "type": "array", "items": one, "minItems": 1}
        for key, one in keys.items()
    }
    grid = {"type": ["object", "null"], "properties": lists, "additionalProperties": False}
    keys["sweep"] = {"description": sweep["description"]} | grid

    # These are rewritten before their fields see them.
    keys["model"]["type"] = ["string", "null"]
    tier["anyOf"] = [{"required": [key]} for key in (*tier.pop("required"), "start_from")]
    source["properties"]["ignore_columns"] |= {
        "type": ["array", "string", "integer", "null"],
        "items": {"type": ["string", "integer"]},
    }
    cascade["properties"]["tiers"]["items"]["type"] = ["string", "integer"]
    return {"$schema": _AsYaml.schema_dialect} | whole | {"title": "tiertune config"}


def schema_text() -> str:
    return json.dumps(schema(), indent=1, ensure_ascii=False) + "\n"
