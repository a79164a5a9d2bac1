"""How sure a difference is: 95% intervals, and the verdict in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Array = NDArray[np.float64]
Verdict = Literal["better", "worse", "higher", "lower", "no difference", "too few rows to tell"]

RESAMPLES = 2000
MIN_GROUPS = 6
"""Five groups all move the same way by chance one time in sixteen, so fewer than six prove nothing."""

_DRAWS_IN_MEMORY = 2**22


@dataclass(frozen=True, slots=True)
class Difference:
    """Tuned minus base. The interval is None where there are too few groups to resample."""

    base: float
    tuned: float
    value: float
    low: float | None
    high: float | None
    verdict: Verdict
    rows: int
    groups: int


def paired_difference(
    base: Array,
    tuned: Array,
    groups: Sequence[str],
    value: Callable[[Array], Array],
    *,
    higher_is_better: bool | None,
    seed: int,
) -> Difference:
    """Compare two models on the same rows, by a bootstrap that draws whole groups.

    `base` and `tuned` hold a line of counts for each row. `value` makes the metric from their sums,
    along the last axis.
    """
    names, membership = np.unique(groups, return_inverse=True)
    totals = np.zeros((2, len(names), base.shape[1]))
    for side, rows in zip(totals, (base, tuned), strict=True):
        np.add.at(side, membership, rows)
    before, after = map(float, value(totals.sum(axis=1)))
    moved = np.count_nonzero(~np.isclose(totals[0], totals[1], rtol=1e-9, atol=0).all(axis=1))

    low = high = None
    verdict: Verdict = "too few rows to tell"
    if np.allclose(base, tuned, rtol=1e-9, atol=0):
        low, high, verdict = 0.0, 0.0, "no difference"
    elif len(names) >= MIN_GROUPS:
        low, high = _resample(totals, value, seed)
        if moved >= MIN_GROUPS and (low > 0 or high < 0):
            verdict = "higher" if low > 0 else "lower"
            if higher_is_better is not None:
                verdict = "better" if (low > 0) == higher_is_better else "worse"
    return Difference(before, after, after - before, low, high, verdict, len(groups), len(names))


def _resample(totals: Array, value: Callable[[Array], Array], seed: int) -> tuple[float, float]:
    count, random = totals.shape[1], np.random.default_rng(seed)
    at_once = max(1, _DRAWS_IN_MEMORY // count)
    differences = []
    for done in range(0, RESAMPLES, at_once):
        draws = random.integers(count, size=(min(at_once, RESAMPLES - done), count))
        times_drawn = np.array([np.bincount(draw, minlength=count) for draw in draws], dtype=np.float64)
        before, after = value(times_drawn @ totals)
        differences.append(after - before)
    # Plain percentiles are too close together on few groups. This widens them as Student's t would.
    tail = stats.norm.cdf(stats.t.ppf(0.025, count - 1) * sqrt(count / (count - 1)))
    low, high = np.quantile(np.concatenate(differences), [tail, 1 - tail])
    return float(low), float(high)


def unpaired_interval(first: Sequence[bool], second: Sequence[bool]) -> tuple[float, float]:
    """Newcombe's interval for the first rate minus the second, which holds up when either is zero."""
    (a, a_low, a_high), (b, b_low, b_high) = (
        (sum(hits) / len(hits), *stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson"))
        for hits in (first, second)
    )
    return a - b - hypot(a - a_low, b_high - b), a - b + hypot(a_high - a, b - b_low)
