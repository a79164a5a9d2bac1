"""A multiple-choice row's options, and the one that its answer points to."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import ascii_uppercase
from typing import Any

from tiertune.data.fields import as_text, first_of, is_blank, plain_name, structure
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.usage import Fields

ANSWER_KEYS = (
    *("completion", "response", "answer", "output", "answeridx", "answerindex", "answerkey"),
    *("correctanswer", "correctoption", "correct", "cop", "gold", "target", "label"),
)
_LISTS = ("options", "choices", "answeroptions", "answerchoices", "endings")
_COLUMN = re.compile(r"(|op|opt|option|choice|answer)([a-z])|(option|choice|ending)(\d\d?)")
_POINTER = re.compile(r"\(?([A-Za-z]|-?\d{1,3})(?:\.0|[.):])?")
_LITERAL_CHARS = 2**16


@dataclass(frozen=True)
class Options:
    fields: tuple[str, ...]
    """Where the row has them."""
    texts: dict[str, Any]
    """By their labels. Empty when the row has them as one text."""
    lines: dict[str, str]
    """As the prompt shows them."""

    def has_text(self, answer: Any) -> bool:
        """A JSON number among texts is an index, though one of them may spell it."""
        return any(
            (isinstance(answer, str) or not isinstance(text, str))
            and as_text(text).strip() == as_text(answer).strip()
            for text in self.texts.values()
        )


@lru_cache(maxsize=256)
def option_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    """One field that lists the options, or a run of columns such as `A, B, C` or `option1, option2`."""
    if listed := first_of(_LISTS, names):
        return (listed,)
    for match in filter(None, map(_COLUMN.fullmatch, sorted(names))):
        prefix, label = (match[1], match[2]) if match[2] else (match[3], match[4])
        if label in ("a", "0", "1"):
            labels = ascii_uppercase.lower() if label == "a" else map(str, range(int(label), 100))
            run = [f"{prefix}{each}" for each in labels]
            length = next((at for at, name in enumerate(run) if name not in names), len(run))
            if length > 1:
                return tuple(run[:length])
    return ()


def find_options(row: Fields) -> Options | None:
    if not (names := option_fields(tuple(row.keys))):
        return None
    if len(names) > 1:
        labels = (name[-1].upper() if name[-1].isalpha() else re.sub(r"\D", "", name) for name in names)
        texts = {label: row.peek(name) for label, name in zip(labels, names, strict=True)}
    elif isinstance(given := _parsed(row.peek(names[0])), str):
        return None if is_blank(given) else Options(names, {}, {"": given})
    else:
        texts = _labelled(given)
    texts = {label: text for label, text in texts.items() if not is_blank(text)}
    options = Options(names, texts, _lines(texts))
    if names[0] == "a":  # Columns with such names may be anything, unless the answer is one of them.
        answer = row.peek(row.first(ANSWER_KEYS) or "")
        is_text = all(isinstance(text, str) for text in texts.values())
        is_many = is_text and len(texts) > 2
        if not (is_many or (_pointer(answer) or "").isalpha() or (is_text and options.has_text(answer))):
            return None
    return options if texts else None


class Answers:
    """Whether an index counts from 0 or 1, and whether `2` is an index or a text, only all rows can tell."""

    def __init__(self, rows: Callable[[], Iterable[Fields]], warn: Callable[[str], None]) -> None:
        self._rows, self._warn = rows, warn

    def spelt_out(self, answer: Any, options: Options) -> str:
        """`B. Cork` for a letter or an index. Any other answer stays as it is."""
        if isinstance(answer, list) and answer and all(map(_pointer, answer)):
            return "\n".join(self.spelt_out(each, options) for each in answer)
        pointer = _pointer(answer)
        if not pointer or not options.texts:
            return as_text(answer)
        if options.has_text(answer) and (not _may_point(pointer, options) or self._are_texts):
            return as_text(answer)
        if pointer in options.texts:
            return options.lines[pointer]
        if _may_point(pointer, options) and all(map(str.isalpha, options.texts)):
            label = chr(ord("A") + int(pointer) - self._first_index)
            if label in options.texts:
                return options.lines[label]
        if as_text(answer) in map(as_text, options.texts.values()):
            return as_text(answer)
        raise Rejected(Reason.NO_SUCH_OPTION)

    @property
    def _are_texts(self) -> bool:
        return self._survey["text"] > self._survey["pointer"]

    @cached_property
    def _first_index(self) -> int:
        if not self._survey["zero"] and not self._survey["past the end"]:
            self._warn(
                "its answers were taken to count the options from 0, and no row shows whether they do. "
                "If they count from 1, write them as letters."
            )
        return int(self._survey["past the end"] > self._survey["zero"])

    @cached_property
    def _survey(self) -> Counter[str]:
        seen: Counter[str] = Counter()
        for row in self._rows():
            if (options := find_options(row)) and options.texts:
                answer = row.peek(row.first(ANSWER_KEYS) or "")
                pointer = _pointer(answer)
                points, is_text = bool(pointer and _may_point(pointer, options)), options.has_text(answer)
                if points != is_text:
                    seen["pointer" if points else "text"] += 1
                seen["zero"] += pointer == "0"
                seen["past the end"] += pointer == str(len(options.texts))
        return seen


def _pointer(answer: Any) -> str | None:
    match = _POINTER.fullmatch(as_text(answer).strip())
    return match[1].upper() if match else None


def _may_point(pointer: str, options: Options) -> bool:
    return pointer in options.texts or (pointer.isdigit() and int(pointer) <= len(options.texts))


def _lines(texts: dict[str, Any]) -> dict[str, str]:
    lines = {label: as_text(text) for label, text in texts.items()}
    if all(re.match(rf"\(?{label}(?:[):]|\. )", line) for label, line in lines.items()):
        return lines
    return {label: f"{label}. {line}" for label, line in lines.items()}


def _parsed(value: Any) -> Any:
    """A cell holds a list as JSON or, from pandas, as Python writes it."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    with suppress(Rejected):
        return structure(value)
    if len(value) < _LITERAL_CHARS:
        failures = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            # NumPy leaves the commas out, and Python would take its items for one.
            if len(literal := ast.literal_eval(value.strip())) > 1 and _labelled(literal):
                return literal
    return value


def _labelled(given: Any) -> dict[str, Any]:
    """Empty for what is no list of options, such as a server's `options: {temperature: 0}`."""
    if isinstance(given, dict) and given.keys() == {"label", "text"}:
        labels, texts = given["label"], given["text"]
        if not (isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts)):
            return {}
    elif isinstance(given, dict):
        labels, texts = list(given), list(given.values())
    elif isinstance(given, list) and all(isinstance(item, dict) for item in given):
        items = [{plain_name(str(key)): value for key, value in item.items()} for item in given]
        if not all(len(item) == 2 for item in items):
            return {}
        labels = [item.get("label", item.get("key")) for item in items]
        texts = [item.get("text", item.get("value")) for item in items]
    elif isinstance(given, list):
        labels = list(ascii_uppercase[: len(given)] if len(given) <= 26 else map(str, range(len(given))))
        texts = given
    else:
        return {}
    labelled = {_pointer(label) or "": text for label, text in zip(labels, texts, strict=True)}
    return labelled if "" not in labelled and len(labelled) == len(texts) else {}
