"""From a YAML file, as any editor saves it, to its value or one short error that names the line."""

import codecs
import reprlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from tiertune.config.yaml_limits import check_limits, read_limited
from tiertune.errors import UserError
from tiertune.urls import scrubbed

_LONGEST_MISTAKE = 700
_LONGEST_NUMBER = 100


class Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML takes 2025-02-30 for a date by its looks, and lets Python's own error through."""
        kind = node.tag.rpartition(":")[2]
        try:
            if kind in ("int", "float") and len(node.value) > _LONGEST_NUMBER:
                raise OverflowError
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            shown = brief(node.value) if isinstance(node, yaml.ScalarNode) else "this"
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


def read_yaml(path: Path, loader: type[Loader] = Loader) -> Any:
    raw = read_limited(path)
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = raw.decode(encoding)
        check_limits(path, text)
        return yaml.load(text, loader)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = shortened(str(error.problem))
        raise UserError(f"{path}, line {line}: {problem}. {_remedy(text, line)}") from None
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        raise UserError(f"{path} is not YAML: {' '.join(str(error).split())}") from None


class _Brief(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        """Once its middle is cut out, an address can no longer be told from its secret."""
        return super().repr_str(scrubbed(text), level)


def brief(value: object) -> str:
    shown = _Brief()
    shown.maxlevel, shown.maxstring = 2, 80
    return shown.repr(value)


def shortened(text: str) -> str:
    text, half = scrubbed(text), _LONGEST_MISTAKE // 2
    return text if len(text) <= _LONGEST_MISTAKE else f"{text[:half]} ... {text[-half:]}"


def _remedy(text: str, line: int) -> str:
    """Blanks that look like spaces are the usual cause, and YAML may stumble a line after them."""
    lines = text.split("\n")
    for number in (line, line - 1):
        for blank, name in (("\t", "tab"), ("\xa0", "no-break space")):
            if 0 < number <= len(lines) and blank in lines[number - 1]:
                return f"Line {number} has a {name}: replace it with plain spaces."
    return "Mend the YAML there."
