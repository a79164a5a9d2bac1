"""The figures of marked pairs: for the eval rows together, and for each source and subgroup."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from tiertune.config.evaluation import ALL_FIELDS, Evaluation
from tiertune.evaluation.calibration import calibration
from tiertune.evaluation.intervals import Difference
from tiertune.evaluation.labels import describe_labels, is_labelled
from tiertune.evaluation.metrics import PER_TOKEN, compare
from tiertune.evaluation.outcomes import Omission, Pair
from tiertune.files import Json

NO_VALUE = "(no value)"
"""The subgroup of the rows whose cell is blank, or whose source lacks the column."""


@dataclass(frozen=True)
class _Rows:
    pairs: Sequence[Pair]
    omitted: Sequence[Omission]

    def where(self, belongs: Callable[[Pair | Omission], bool]) -> Self:
        return type(self)([*filter(belongs, self.pairs)], [*filter(belongs, self.omitted)])

    def by(self, key: Callable[[Pair | Omission], str]) -> dict[str, Self]:
        names = sorted(
            {*map(key, self.pairs), *map(key, self.omitted)}, key=lambda name: (name == NO_VALUE, name)
        )
        parts: dict[str, tuple[list[Pair], list[Omission]]] = {name: ([], []) for name in names}
        for pair in self.pairs:
            parts[key(pair)][0].append(pair)
        for omission in self.omitted:
            parts[key(omission)][1].append(omission)
        return {name: type(self)(*part) for name, part in parts.items()}


def tables(
    pairs: Sequence[Pair],
    settings: Evaluation,
    seed: int,
    omitted: Sequence[Omission] = (),
    test_sources: Iterable[str] = (),
) -> Json:
    """The part of `report.json` that `judge` reads. No test row is ever added to another source's.

    `omitted` and `test_sources` keep a subgroup or a source in sight when none of its rows was scored.
    """

    def subgroups(rows: _Rows, column: str) -> Json:
        parts = rows.by(lambda row: row.subgroups.get(column, NO_VALUE))
        return {value: _table(part, seed) for value, part in parts.items()}

    def whole(rows: _Rows) -> Json:
        return _table(rows, seed) | {
            "labels": describe_labels(rows.pairs),
            "calibration": calibration(rows.pairs, settings),
            "subgroups": {column: subgroups(rows, column) for column in settings.subgroups},
        }

    every = _Rows(pairs, omitted)
    evals, tests = every.where(lambda row: row.split == "eval"), every.where(lambda row: row.split == "test")
    sources = {name: rows for name, rows in evals.by(lambda row: row.source).items() if rows.pairs}
    tested = dict.fromkeys(test_sources, _Rows([], [])) | tests.by(lambda row: row.source)
    return whole(evals) | {
        "sources": {name: whole(rows) for name, rows in sources.items()},
        "tests": {name: whole(rows) | {"left_out": _left_out(rows)} for name, rows in tested.items()},
    }


def tabulate(differences: Mapping[str, Difference]) -> Json:
    """`loss` is there even when nothing was scored, as null."""
    table: Json = {"base": {"loss": None}, "tuned": {"loss": None}, "intervals": {}, "differences": {}}
    for name, difference in differences.items():
        fields = asdict(difference)
        table["base"][name], table["tuned"][name] = fields.pop("base"), fields.pop("tuned")
        table["intervals"][name] = fields.pop("of_tuned")
        table["differences"][name] = fields | {"reading": difference.reading}
    return table


def _table(rows: _Rows, seed: int) -> Json:
    pairs, held_out = rows.pairs, len(rows.pairs) + len(rows.omitted)
    table = _counted(compare(pairs, seed), held_out)
    judged = [pair for pair in pairs if pair.tuned.right is not None]
    correct = {
        "metric": next((name for name in ("accuracy", ALL_FIELDS) if name in table["tuned"]), "exact_match"),
        "rows": len(judged),
        "base": sum(bool(pair.base.right) for pair in judged),
        "tuned": sum(bool(pair.tuned.right) for pair in judged),
    }
    counts = {
        "held_out": held_out,
        "scored": len(pairs),
        "generated": sum(pair.tuned.answer is not None for pair in pairs),
        "labelled": sum(map(is_labelled, pairs)),
    }
    return {
        "rows": counts,
        "correct": correct if judged else None,
        **table,
        "production": _against_production(pairs, held_out, seed),
    }


def _counted(differences: Mapping[str, Difference], held_out: int) -> Json:
    table = tabulate(differences)
    for fields in table["differences"].values():
        fields["left_out"] = held_out - fields["rows"]
    return table


def _against_production(pairs: Sequence[Pair], held_out: int, seed: int) -> Json | None:
    """A table in which the production model stands in for the base."""
    pairs = [replace(pair, base=pair.production) for pair in pairs if pair.production]
    if not pairs:
        return None
    same_tokens = all(pair.base.trained_tokens == pair.tuned.trained_tokens for pair in pairs)
    fair = {name: one for name, one in compare(pairs, seed).items() if same_tokens or name not in PER_TOKEN}
    table = _counted(fair, held_out)
    return {"production": table.pop("base"), **table, "same_tokens": same_tokens}


def _left_out(rows: _Rows) -> list[Json]:
    unasked = (pair for pair in rows.pairs if pair.reference is not None and not pair.tuned.was_asked)
    return [
        *({"id": row.id, "reason": row.reason} for row in rows.omitted),
        *({"id": pair.id, "reason": "it has a loss, and no answer was generated"} for pair in unasked),
    ]
