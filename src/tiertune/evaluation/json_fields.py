"""JSON answers, scored field by field."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn, Self

from tiertune.config.evaluation import ALL_FIELDS, FIELD, VALID_JSON
from tiertune.files import Json

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_ABSENT = object()


@dataclass(frozen=True)
class Fields:
    """A field that no reference has is `unknown`, and is not scored: every answer would get it right."""

    known: list[str]
    unknown: list[str]

    @classmethod
    def among(cls, references: Iterable[str | None], names: Sequence[str]) -> Self:
        objects = list(filter(None, map(parse, references)))
        known = [name for name in names if any(_field(one, name) is not _ABSENT for one in objects)]
        return cls(known, [name for name in names if name not in known])

    def scores(self, answer: str, reference: str | None) -> dict[str, float]:
        """Empty unless the reference is JSON. An answer that is not has every field wrong."""
        given, wanted = parse(answer), parse(reference)
        if wanted is None:
            return {}
        right = {
            FIELD + name: float(given is not None and _same(_field(given, name), _field(wanted, name)))
            for name in self.known
        }
        together = {} if self.unknown else {ALL_FIELDS: min(right.values())}
        return together | {VALID_JSON: float(given is not None)} | right


def parse(text: str | None) -> Json | None:
    """The JSON object that the text is, or else that its last Markdown code block is."""
    for candidate in (text, *_FENCED.findall(text)[-1:]) if text else ():
        with suppress(ValueError, ArithmeticError, RecursionError):
            value = json.loads(
                candidate,
                parse_float=Decimal,
                parse_int=Decimal,
                parse_constant=_refuse,
                object_pairs_hook=_without_repeats,
            )
            return value if isinstance(value, dict) else None
    return None


def _refuse(_: str) -> NoReturn:
    raise ValueError("NaN and Infinity are not JSON")


def _without_repeats(members: list[tuple[str, Any]]) -> Json:
    if len(found := dict(members)) < len(members):
        raise ValueError("parsers disagree on which value of a repeated key counts")
    return found


def _field(value: Any, name: str) -> Any:
    if not isinstance(value, dict):
        return _ABSENT
    outer, dot, inner = name.partition(".")
    return value.get(name, _ABSENT) if name in value or not dot else _field(value.get(outer), inner)


def _same(given: Any, wanted: Any) -> bool:
    """2 is 2.0, but neither "2" nor true: a program that reads the answer would tell those apart."""
    if type(given) is not type(wanted):
        return False
    if isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(_same(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same, given, wanted))
    return bool(given.split() == wanted.split() if isinstance(wanted, str) else given == wanted)
