"""How sure a figure or a difference is: 95% intervals, and the verdict in words."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, isclose, sqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Array = NDArray[np.float64]
Verdict = Literal["better", "worse", "higher", "lower", "no difference", "too few rows to tell"]

RESAMPLES = 2000
MIN_GROUPS = 6
"""Five groups all move the same way by chance one time in sixteen, so fewer than six prove nothing."""
MANY_GROUPS = 30

_DRAWS_IN_MEMORY = 2**22


@dataclass(frozen=True, slots=True)
class Interval:
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    """Tuned minus base. `low` and `high` are None where there are too few groups to resample.

    A bootstrap cannot show what the rows happen to lack, so it is too narrow where nearly all agree.
    `cautious`, for the difference, and `of_tuned`, for the tuned value, allow for that or are None.
    """

    base: float
    tuned: float
    value: float
    low: float | None
    high: float | None
    verdict: Verdict
    rows: int
    groups: int
    cautious: Interval | None
    of_tuned: Interval | None

    @property
    def reading(self) -> str:
        """The verdict for a reader, to whom many rows that show nothing are not too few."""
        unclear = self.verdict == "too few rows to tell" and self.groups >= MANY_GROUPS
        return "no clear difference" if unclear else self.verdict


def paired_difference(
    base: Array,
    tuned: Array,
    groups: Sequence[str],
    value: Callable[[Array], Array],
    *,
    higher_is_better: bool | None,
    seed: int,
    is_fraction: bool = False,
) -> Difference:
    """Compare two models on the same rows, by a bootstrap that draws whole groups.

    `base` and `tuned` hold a line of counts for each row. `value` makes the metric from their sums,
    along the last axis. `is_fraction` says that it runs from 0 to 1.
    """
    names, membership = np.unique(groups, return_inverse=True)
    totals = np.zeros((2, len(names), base.shape[1]))
    for side, rows in zip(totals, (base, tuned), strict=True):
        np.add.at(side, membership, rows)
    before, after = map(float, value(totals.sum(axis=1)))
    moved = np.count_nonzero(~np.isclose(totals[0], totals[1], rtol=1e-9, atol=0).all(axis=1))
    change, of_tuned = _resample(totals, value, seed) if len(names) >= MIN_GROUPS else (None, None)

    verdict: Verdict = "too few rows to tell"
    if np.allclose(base, tuned, rtol=1e-9, atol=0):
        change, verdict = Interval(0.0, 0.0), "no difference"
    elif change and moved >= MIN_GROUPS and (change.low > 0 or change.high < 0):
        verdict = "higher" if change.low > 0 else "lower"
        if higher_is_better is not None:
            verdict = "better" if (change.low > 0) == higher_is_better else "worse"

    if is_fraction:
        worth = independent_rows(groups)
        each_group = value(totals[0].sum(axis=0) - totals[0] + totals[1]) - before
        cautious: Interval | None = _widest(_gains_less_losses(after - before, each_group, worth), change)
        of_tuned = _widest(exact_interval(after, worth), of_tuned)
    else:
        cautious = change if moved >= MIN_GROUPS else None
        of_tuned = of_tuned if of_tuned and not isclose(of_tuned.low, of_tuned.high) else None
    low, high = (change.low, change.high) if change else (None, None)
    return Difference(
        before, after, after - before, low, high, verdict, len(groups), len(names), cautious, of_tuned
    )


def _resample(totals: Array, value: Callable[[Array], Array], seed: int) -> tuple[Interval, Interval]:
    """The intervals of the difference and of the tuned value."""
    count, random = totals.shape[1], np.random.default_rng(seed)
    at_once = max(1, _DRAWS_IN_MEMORY // count)
    drawn = []
    for done in range(0, RESAMPLES, at_once):
        draws = random.integers(count, size=(min(at_once, RESAMPLES - done), count))
        cells = draws + count * np.arange(len(draws))[:, None]
        times_drawn = np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)
        drawn.append(value(times_drawn @ totals))
    before, after = np.concatenate(drawn, axis=1)
    # Plain percentiles are too close together on few groups. This widens them as Student's t would.
    tail = stats.norm.cdf(stats.t.ppf(0.025, count - 1) * sqrt(count / (count - 1)))
    change, of_tuned = np.quantile([after - before, after], [tail, 1 - tail], axis=1).T.tolist()
    return Interval(*change), Interval(*of_tuned)


def independent_rows(groups: Sequence[str]) -> float:
    """What the rows are worth at worst, when those of a group always agree: Kish's effective sample size."""
    return len(groups) ** 2 / sum(size**2 for size in Counter(groups).values())


def exact_interval(share: float, rows: float) -> Interval:
    """Clopper and Pearson's, which keeps its width when every row is right."""
    hits, misses = share * rows, (1 - share) * rows
    return Interval(
        float(special.betaincinv(hits, misses + 1, 0.025)) if hits > 0 else 0.0,
        float(special.betaincinv(hits + 1, misses, 0.975)) if misses > 0 else 1.0,
    )


def _gains_less_losses(change: float, each_group: Array, rows: float) -> Interval:
    """From exact intervals for the share gained and the share lost, combined as Newcombe's are below."""
    gain, loss = (min(1.0, float(np.maximum(sign * each_group, 0).sum())) for sign in (1, -1))
    gained, lost = exact_interval(gain, rows), exact_interval(loss, rows)
    return Interval(
        max(-1.0, change - hypot(gain - gained.low, lost.high - loss)),
        min(1.0, change + hypot(gained.high - gain, loss - lost.low)),
    )


def _widest(one: Interval, other: Interval | None) -> Interval:
    return Interval(min(one.low, other.low), max(one.high, other.high)) if other else one


def unpaired_interval(first: Sequence[bool], second: Sequence[bool]) -> tuple[float, float]:
    """Newcombe's interval for the first rate minus the second, which holds up when either is zero."""
    (a, a_low, a_high), (b, b_low, b_high) = (
        (sum(hits) / len(hits), *stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson"))
        for hits in (first, second)
    )
    return a - b - hypot(a - a_low, b_high - b), a - b + hypot(a_high - a, b - b_low)
