"""The parts of a report that are read apart: the held-out rows and each test set, and the groups in each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from tiertune.config.evaluation import ALL_FIELDS, FIELD, VALID_JSON
from tiertune.evaluation.metrics import MAIN_METRICS
from tiertune.evaluation.outcomes import Pair
from tiertune.evaluation.pages.terms import term
from tiertune.files import Json


@dataclass(frozen=True)
class Part:
    """`table` is as in `report.json`. `source` names a test set, and is None for the held-out rows.

    A group within a part is a part too, with its `kind` and `name`, and a subgroup with its `column`.
    """

    table: Json
    source: str | None = None
    kind: str | None = None
    name: str = ""
    column: str | None = None

    @property
    def title(self) -> str:
        return f"Test set {self.source}" if self.source else "Held-out rows"

    def among(self, pairs: Iterable[Pair]) -> list[Pair]:
        return [pair for pair in pairs if (pair.source if pair.split == "test" else None) == self.source]

    def sources(self) -> list["Part"]:
        sources = self.table.get("sources", {})
        found = [replace(self, table=table, kind="source", name=name) for name, table in sources.items()]
        return found if len(found) > 1 else []

    def subgroups(self) -> list["Part"]:
        return [
            replace(self, table=table, kind="subgroup", name=value, column=column)
            for column, values in self.table["subgroups"].items()
            for value, table in values.items()
        ]

    def best_constant(self, pairs: Iterable[Pair], metric: str) -> tuple[str, float] | None:
        """The one answer that would do best if it were given to every row, and its figure."""
        if metric == "accuracy" and (labels := self.table["labels"]):
            return labels["majority"]["label"], labels["majority"]["accuracy"]
        numbers = [pair.label for pair in self.among(pairs) if isinstance(pair.label, float)]
        if metric == "mae" and numbers:
            middle = median(numbers)
            return f"{middle:.6g}", fmean(abs(number - middle) for number in numbers)
        return None

    def fields(self) -> list[str]:
        return [metric for metric in self.table["differences"] if metric.startswith(FIELD)]


def parts(report: Json) -> list[Part]:
    tests = [Part(table, source) for source, table in report["tests"].items()]
    return [Part(report), *tests] if report["rows"]["scored"] else tests


def is_judged(report: Json) -> bool:
    """Whether answers are right or wrong. Free text that differs from its reference may well be right."""
    return any(_judging_metrics(report))


def main_metric(report: Json) -> str | None:
    measured = (name for part in parts(report) for name in MAIN_METRICS if name in part.table["differences"])
    return next(_judging_metrics(report), None) or next(measured, None)


def own_metrics(pairs: Iterable[Pair]) -> list[str]:
    scored = dict.fromkeys(name for pair in pairs for name in pair.tuned.scores)
    return [name for name in scored if name not in (ALL_FIELDS, VALID_JSON) and not name.startswith(FIELD)]


def weakest_first(groups: Sequence[Part], metric: str) -> list[Part]:
    """A group without the metric comes first, since nothing has shown it to be sound."""
    sign = -1 if term(metric).lower_is_better else 1

    def standing(part: Part) -> tuple[bool, float, int]:
        value = part.table["tuned"].get(metric)
        return value is not None, sign * (value or 0), -part.table["rows"]["scored"]

    return sorted(groups, key=standing)


def weakest(groups: Sequence[Part], metric: str) -> Part | None:
    measured = [part for part in groups if metric in part.table["differences"]]
    return next(iter(weakest_first(measured, metric)), None)


def _judging_metrics(report: Json) -> Iterator[str]:
    for part in parts(report):
        correct = part.table["correct"]
        if correct and correct["metric"] != "exact_match" and correct["metric"] in part.table["differences"]:
            yield correct["metric"]
