"""How a model did on each class, and what it took the class for."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tiertune.evaluation.labels import is_labelled
from tiertune.evaluation.outcomes import Pair

MOST_IN_A_MATRIX = 30
_MOST_WITH_WIDE_CELLS = 14


@dataclass(frozen=True)
class ClassResult:
    """`answers` counts the labels that the class's rows were given. None stands for no label.

    Where a row may have several, it stands for any answer without this class.
    """

    name: str
    answers: Counter[str | None]
    times_given: int

    @property
    def rows(self) -> int:
        return self.answers.total()

    @property
    def right(self) -> int:
        return self.answers[self.name]

    @property
    def mistakes(self) -> list[tuple[str | None, int]]:
        return [(label, count) for label, count in self.answers.most_common() if label != self.name]


@dataclass(frozen=True)
class Matrix:
    """A line for each class, with a last cell for any other label or none.

    Cells that are narrow enough for A4 hold two digits, so larger counts are shown as percentages.
    """

    names: list[str]
    counts: list[list[int]]

    @property
    def is_narrow(self) -> bool:
        return len(self.names) > _MOST_WITH_WIDE_CELLS

    @property
    def in_percent(self) -> bool:
        return self.is_narrow and max(map(max, self.counts)) > 99

    def text(self, count: int, rows: int) -> str:
        if not self.in_percent:
            return str(count)
        return (
            "all"
            if count == rows
            else "<1"
            if 100 * count < rows
            else str(min(99, round(100 * count / rows)))
        )


def by_class(pairs: Sequence[Pair], side: Literal["base", "tuned"] = "tuned") -> list[ClassResult]:
    """Weakest first: by the share that is right, then by the rows behind that share."""
    answers: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    given: Counter[str | None] = Counter()
    for pair in pairs:
        label = getattr(pair, side).label
        if isinstance(pair.label, list) and isinstance(label, list):
            given.update(label)
            for name in pair.label:
                answers[name][name if name in label else None] += 1
        elif is_labelled(pair):
            given[label] += 1
            answers[str(pair.label)][label] += 1
    results = [ClassResult(name, counts, given[name]) for name, counts in answers.items()]
    return sorted(results, key=lambda result: (result.right / result.rows, -result.rows, result.name))


def matrix(results: Sequence[ClassResult]) -> Matrix:
    """Of the weakest classes, where there are too many."""
    shown = sorted(results[:MOST_IN_A_MATRIX], key=lambda result: result.name)
    names = [result.name for result in shown]
    named = ([result.answers[name] for name in names] for result in shown)
    return Matrix(
        names, [[*line, result.rows - sum(line)] for line, result in zip(named, shown, strict=True)]
    )
