"""Templates such as `{context.contexts}\\n\\nQuestion: {question}`."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tiertune.data.fields import as_lines, as_text, is_blank
from tiertune.errors import UserError

# Braces around quotes, as in an example of JSON, are text. An apostrophe, as in `{doctor's note}`, is none.
_OF_A_NAME = r"(?:[^{}\"'\n]|(?<=\w)')"
_FIELD = rf"\{{({_OF_A_NAME}*\w{_OF_A_NAME}*)\}}"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')

Writer = Callable[[Any], str]


class Template:
    """Where it spells out JSON, its fields are written so that the JSON stays valid."""

    def __init__(self, text: str) -> None:
        self._literals, self.fields = [""], list[str]()
        pieces = re.split(rf"(\{{\{{|\}}\}})|{_FIELD}" if "{{" in text else f"(){_FIELD}", text)
        for literal, braces, name in zip(pieces[::3], [*pieces[1::3], ""], [*pieces[2::3], ""], strict=True):
            self._literals[-1] += literal + (braces or "")[:1]
            if name:
                self.fields.append(field_path(name))
                self._literals.append("")
        if not self.fields and re.search(r"\{\{\s*[\w.]+\s*\}\}", text):
            raise UserError(f"The template {text!r} has no field. Write a field in single braces.")
        self._writers = list(_writers(self._literals))
        self.lone_field = self.fields[0] if [part.strip() for part in self._literals] == ["", ""] else None

    def render(self, value_of: Callable[[str], Any]) -> str:
        """Empty when all its fields are: `Answer: {answer}` must not pass for an answer."""
        values = {field: value_of(field) for field in self.fields}
        slots = list(zip(self.fields, self._writers, self._literals[1:], strict=True))
        if slots and all(_is_nothing(values[field], write) for field, write, _ in slots):
            return ""
        return self._literals[0] + "".join([write(values[field]) + after for field, write, after in slots])


def field_path(name: str) -> str:
    return re.sub(r"\[(-?\d+)\]", r".\1", name).strip()


def _is_nothing(value: Any, write: Writer) -> bool:
    """As a value in JSON, an empty list says that there are none."""
    return is_blank(value if write is _json_value else as_lines(value))


def _writers(literals: list[str]) -> Iterator[Writer]:
    """One for each field, by where it stands. A digit in its place is valid inside and outside a string."""
    skeleton = "1".join(literals)
    documents = list(_json_spans(skeleton))
    strings = [string.span() for span in documents for string in _JSON_STRING.finditer(skeleton, *span)]
    at = -1
    for literal in literals[:-1]:
        at += len(literal) + 1
        if any(start < at < end for start, end in strings):
            yield _json_text
        else:
            yield _json_value if any(start < at < end for start, end in documents) else as_lines


def _json_spans(text: str) -> Iterator[tuple[int, int]]:
    """Its objects and arrays that have a string in them: `[{number}]` is a citation."""
    end = 0
    for opening in re.finditer(r'(?=\{\s*"|\[)', text):
        if (start := opening.start()) >= end:
            try:
                end = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
            except (ValueError, RecursionError):
                continue
            if '"' in text[start:end]:
                yield start, end


def _json_text(value: Any) -> str:
    return json.dumps(as_lines(value), ensure_ascii=False)[1:-1]


def _json_value(value: Any) -> str:
    """A cell that is JSON already, such as `2.50` or `["a"]`, stays as typed. Any other becomes a string."""
    if is_blank(value):
        return "null"
    text = as_text(value)
    try:
        json.loads(text, parse_constant=_not_json)
    except (ValueError, RecursionError):
        return json.dumps(text, ensure_ascii=False)
    return text


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)
