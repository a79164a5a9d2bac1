"""A cascade's thresholds, with a bound on the error among its answers that holds for any number of rows.

Some rows plan a sequence of ever bolder thresholds. Other rows test these in that order, each by an exact
binomial test, up to the first that fails. Thresholds that err too often can pass only if the first such in
the sequence does, and its test allows that with a chance of 1 - confidence. So one confidence covers every
tier and every candidate. This is "split fixed-sequence testing" in Angelopoulos et al., Learn then Test.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import bdtr as binomial_cdf

Thresholds = tuple[float, ...]
"""For each tier, the least confidence at which it answers. At infinity it never does."""

PLANNING_SHARE = 0.25
_CANDIDATES = 200
_MOST_ROWS = 10**7


@dataclass(frozen=True)
class Trials:
    """A line for each row and a column for each tier. A confidence that is missing is NaN."""

    confidence: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.wrong)

    def __getitem__(self, rows: slice) -> "Trials":
        return Trials(self.confidence[rows], self.wrong[rows])

    def answered_by(self, thresholds: Thresholds) -> NDArray[np.bool_]:
        """True for a row's first tier that is sure, if any is."""
        sure = self.confidence >= np.array(thresholds)
        return np.where(sure.cumsum(axis=1) == 1, sure, False)

    def count(self, thresholds: Thresholds) -> tuple[int, int]:
        """How many rows are answered wrongly, and how many at all."""
        answered = self.answered_by(thresholds)
        return int((answered & self.wrong).sum()), int(answered.sum())


@dataclass(frozen=True)
class Certificate:
    """`candidates` were to be tested from `start` on. `chosen` is the last that passed, if any did."""

    planning: Trials
    certifying: Trials
    candidates: list[Thresholds]
    start: int
    chosen: Thresholds | None


def certify(trials: Trials, max_error: float, confidence: float) -> Certificate:
    """The rows must be independent, and in an order that owes nothing to their labels or confidences."""
    planned = _planning_rows(len(trials))
    planning, certifying = trials[:planned], trials[planned:]
    candidates = _ever_bolder(planning)
    # The most timid answer too few rows to pass, and would end the sequence at once.
    start = int(np.argmin([_p_value(*planning.count(each), max_error) for each in candidates]))
    chosen = None
    for candidate in candidates[start:]:
        if _p_value(*certifying.count(candidate), max_error) > 1 - confidence:
            break
        chosen = candidate
    return Certificate(planning, certifying, candidates, start, chosen)


def rows_needed(max_error: float, confidence: float, error: float = 0, coverage: float = 1) -> int | None:
    """How many rows, the planning ones included, certify thresholds with this error and coverage."""

    def passes(rows: int) -> bool:
        answered = int((rows - _planning_rows(rows)) * coverage)
        return _p_value(round(answered * error), answered, max_error) <= 1 - confidence

    needed = bisect_left(range(_MOST_ROWS), True, key=passes)
    return needed if needed < _MOST_ROWS else None


def _planning_rows(rows: int) -> int:
    return int(rows * PLANNING_SHARE)


def _p_value(wrong: int, answered: int, max_error: float) -> float:
    """The chance of so few wrong answers, were the true error `max_error`. Above that it is smaller."""
    return float(binomial_cdf(wrong, answered, max_error))


def _ever_bolder(planning: Trials) -> list[Thresholds]:
    """Each step lowers the threshold of the tier whose next answers are the least often wrong."""
    steps = sorted(
        (risk, -threshold, tier)
        for tier, (confidence, wrong) in enumerate(zip(planning.confidence.T, planning.wrong.T, strict=True))
        for risk, threshold in _risks(confidence, wrong)
    )
    thresholds = [inf] * planning.wrong.shape[1]
    sequence = [tuple(thresholds)]
    for _, negated, tier in steps:
        thresholds[tier] = -negated
        sequence.append(tuple(thresholds))
    kept = np.unique(np.linspace(0, len(steps), _CANDIDATES).round().astype(int))
    return [sequence[step] for step in kept]


def _risks(confidence: NDArray[np.float64], wrong: NDArray[np.bool_]) -> Sequence[tuple[float, float]]:
    """At each confidence, a fitted chance of being wrong, and a threshold that lets that confidence answer.

    Thresholds lie midway between two confidences, where a batch's rounding moves no row across them.
    """
    known = ~np.isnan(confidence)
    if not known.any():
        return []
    levels, level_of, rows = np.unique(confidence[known], return_inverse=True, return_counts=True)
    risks = isotonic_regression(np.bincount(level_of, wrong[known]) / rows, weights=rows, increasing=False).x
    thresholds = np.r_[0, (levels[:-1] + levels[1:]) / 2]
    return list(zip(risks.tolist(), thresholds.tolist(), strict=True))
