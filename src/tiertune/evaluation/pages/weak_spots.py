"""Where a model does worst: its weakest class, subgroup, source and JSON field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tiertune.config.evaluation import FIELD
from tiertune.evaluation.outcomes import Pair
from tiertune.evaluation.pages.classes import by_class
from tiertune.evaluation.pages.parts import Part, is_judged, parts
from tiertune.evaluation.pages.terms import term
from tiertune.files import Json


@dataclass(frozen=True)
class WeakSpot:
    """`test` names the test set that it is in, if any."""

    kind: str
    name: str
    test: str | None
    value: float
    rows: int


def weak_spots(report: Json, pairs: Sequence[Pair], metric: str) -> list[WeakSpot]:
    """The weakest of each kind, and the weakest of those first. What is always right is no weak spot."""
    sign = -1 if term(metric).lower_is_better else 1
    spots = [spot for part in parts(report) for spot in _spots(part, pairs, metric)]
    kinds: dict[str, WeakSpot] = {}
    for spot in sorted(spots, key=lambda spot: (sign * spot.value, -spot.rows)):
        if spot.value < 1 or not is_judged(report):
            kinds.setdefault(spot.kind, spot)
    return list(kinds.values())


def _spots(part: Part, pairs: Sequence[Pair], metric: str) -> Iterator[WeakSpot]:
    def of(kind: str, name: str, table: Json, metric: str) -> WeakSpot:
        return WeakSpot(kind, name, part.source, table["tuned"][metric], table["differences"][metric]["rows"])

    for result in by_class(part.among(pairs)):
        yield WeakSpot("class", result.name, part.source, result.right / result.rows, result.rows)
    for group in (*part.subgroups(), *part.sources()):
        if metric in group.table["differences"]:
            name = f"{group.column} “{group.name}”" if group.column else group.name
            yield of(str(group.kind), name, group.table, metric)
    for field in part.fields() if term(metric).is_percentage else ():
        yield of("field", field.removeprefix(FIELD), part.table, field)
