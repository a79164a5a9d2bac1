"""The tiers in order of one metric, and whether the first one's lead is more than noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb, isclose, sqrt
from typing import Literal

import numpy as np
from scipy import stats

from tiertune.evaluation.intervals import MIN_GROUPS, Array, Interval
from tiertune.evaluation.metrics import MAIN_METRICS, PER_TOKEN, Metric, metrics_for
from tiertune.evaluation.outcomes import Pair

Reading = Literal["first", "behind", "within noise", "too few rows to tell", "the same on every row"]

_RISK = 0.05
_RANKED_BY = (*MAIN_METRICS, "rouge_l")
"""The last is for free text from tiers whose losses cannot be compared."""


@dataclass(frozen=True)
class Place:
    """Tiers with one value share a `number`. `gap` is the value minus the first tier's, within `interval`."""

    tier: str
    number: int
    value: float
    gap: float
    interval: Interval | None
    reading: Reading


@dataclass(frozen=True)
class Ranking:
    metric: str
    rows: int
    places: list[Place]


def rank(tiers: Mapping[str, Sequence[Pair]]) -> Ranking | None:
    """Each tier has the same rows in the same order. None without two tiers and a metric that all have."""
    if len(tiers) < 2:
        return None
    rows = list(zip(*tiers.values(), strict=True))
    metrics = metrics_for([pair for row in rows for pair in row])
    same_tokens = all(len({pair.tuned.trained_tokens for pair in row}) == 1 for row in rows)
    for name in _RANKED_BY:
        if name not in metrics or (name in PER_TOKEN and not same_tokens):
            continue
        if measured := [row for row in rows if all(map(metrics[name].applies, row))]:
            return Ranking(name, len(measured), _places(list(tiers), measured, metrics[name]))
    return None


def _places(names: Sequence[str], rows: Sequence[Sequence[Pair]], metric: Metric) -> list[Place]:
    counts = np.array([[metric.counts(pair, pair.tuned) for pair in row] for row in rows], dtype=np.float64)
    groups, membership = np.unique([row[0].group for row in rows], return_inverse=True)
    totals = np.zeros((len(groups), *counts.shape[1:]))
    np.add.at(totals, membership, counts)
    values = metric.value(totals.sum(axis=0)).tolist()
    order = sorted(range(len(names)), key=values.__getitem__, reverse=bool(metric.higher_is_better))
    first = order[0]
    # Any two tiers might have come first and second, so the risk is divided among all pairs.
    risk = _RISK / comb(len(names), 2)

    places = [Place(names[first], 1, values[first], 0.0, None, "first")]
    for at in order[1:]:
        gap = values[at] - values[first]
        interval, reading = _against_the_first(gap, totals[:, [first, at]], metric, risk)
        if np.allclose(counts[:, at], counts[:, first], rtol=1e-9, atol=0):
            interval, reading = None, "the same on every row"
        number = places[-1].number if isclose(values[at], places[-1].value) else len(places) + 1
        places.append(Place(names[at], number, values[at], gap, interval, reading))
    return places


def _against_the_first(
    gap: float, totals: Array, metric: Metric, risk: float
) -> tuple[Interval | None, Reading]:
    """`totals` has each group's counts for both tiers. A bootstrap has too few draws for so small a risk."""
    groups = len(totals)
    if groups < MIN_GROUPS:
        return None, "too few rows to tell"
    without_each = np.diff(metric.value(totals.sum(axis=0) - totals))
    jackknife_error = sqrt((groups - 1) * without_each.var())
    margin = float(stats.t.isf(risk / 2, groups - 1)) * jackknife_error
    # However large the gap, a few groups may all have moved the same way by chance.
    moved = np.count_nonzero(~np.isclose(totals[:, 0], totals[:, 1], rtol=1e-9, atol=0).all(axis=1))
    if abs(gap) > margin and 0.5**moved > risk / 2:
        return None, "too few rows to tell"
    return Interval(gap - margin, gap + margin), "behind" if abs(gap) > margin else "within noise"
