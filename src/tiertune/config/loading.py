"""From a YAML file, as any editor saves it, to a checked `Config` or an error that names the key."""

import codecs
import datetime
import reprlib
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tiertune.config.root import Config
from tiertune.config.yaml_limits import check_limits, read_limited
from tiertune.errors import UserError
from tiertune.files import Json

_MISTAKES_SHOWN = 5
_LONGEST_MISTAKE = 700
_LONGEST_NUMBER = 100
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 80


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML takes 2025-02-30 for a date by its looks, and lets Python's own error through."""
        kind = node.tag.rpartition(":")[2]
        try:
            if kind in ("int", "float") and len(node.value) > _LONGEST_NUMBER:
                raise OverflowError
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            shown = _BRIEF.repr(node.value) if isinstance(node, yaml.ScalarNode) else "this"
            problem = f"{shown} is no possible {'date' if kind == 'timestamp' else kind}; text needs quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        """JSON spells an emoji as two escapes, which PyYAML leaves as halves that no file can hold."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuses a repeated key, of which PyYAML would keep the last without a word."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    given = _merged(_read_yaml(path), overrides or {})
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        mistakes = [_shortened(_describe(mistake)) for mistake in error.errors()[:_MISTAKES_SHOWN]]
        more = error.error_count() - len(mistakes)
        raise UserError(f"{path}: {' '.join(mistakes)}" + f" And {more} more." * bool(more)) from None


def _read_yaml(path: Path) -> Json:
    if not path.is_file():
        raise UserError(f"There is no {path} in {Path.cwd()}. `tiertune init DIR` makes a project folder.")
    raw = read_limited(path)
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = raw.decode(encoding)
        check_limits(text)
        given = yaml.load(text, _Loader)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _shortened(str(error.problem))
        raise UserError(f"{path}, line {line}: {problem}. {_remedy(text, line)}") from None
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        raise UserError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(given, dict):
        raise UserError(f"{path} must hold the keys `data` and `tiers`.")
    return given


def _remedy(text: str, line: int) -> str:
    """Blanks that look like spaces are the usual cause, and YAML may stumble a line after them."""
    lines = text.split("\n")
    for number in (line, line - 1):
        for blank, name in (("\t", "tab"), ("\xa0", "no-break space")):
            if 0 < number <= len(lines) and blank in lines[number - 1]:
                return f"Line {number} has a {name}: replace it with plain spaces."
    return "Mend the YAML there."


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _describe(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    value = error["input"]
    given = str(value) if isinstance(value, datetime.date) else _BRIEF.repr(value)
    if error["type"] == "missing":
        return f"{key} is required."
    if error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "model_type":
        problem = f"expected keys and values, not {given}."
    elif error["type"] == "string_type" and isinstance(value, dict | int | float | datetime.date):
        problem = f"YAML read this as {given}. Put the text in quotes."
    else:
        problem = f"{error['msg']}, not {given}."
    return f"{key}: {problem}" if key else problem


def _shortened(text: str) -> str:
    half = _LONGEST_MISTAKE // 2
    return text if len(text) <= _LONGEST_MISTAKE else f"{text[:half]} ... {text[-half:]}"
