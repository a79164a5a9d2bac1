"""The split into train and eval, and the mix of sources. Content and the seed decide both."""

from collections.abc import Mapping

import numpy as np

from tiertune.config.data import Source
from tiertune.data.corpus import AUTO, EVAL, TRAIN, Corpus, draw
from tiertune.data.reasons import REASONS, Reason
from tiertune.data.shingles import Mask
from tiertune.data.similarity import Ties
from tiertune.data.twins import Twins
from tiertune.errors import UserError

_SMALL_CHAIN = 10
"""Never too large, so that in a small corpus new rows do not change which chains may be held out."""


def split(corpus: Corpus, twins: Twins, eval_fraction: float, seed: int) -> list[str]:
    """Each set of tied rows draws a side by a group, an image or its shortest prompt. Returns warnings."""
    tie(corpus, twins)
    rows = np.flatnonzero(corpus.kept & (corpus.sides == AUTO))
    leading = [corpus.groups[rows], corpus.image_sets[rows]]
    present = [each != 0 for each in leading]
    keys = np.select(present, leading, twins.prompts.keys[rows])
    # A group leads before an image, that before any prompt, and a prompt before a twin that adds words to it.
    order = np.lexsort((draw(keys, seed, "leader"), np.select(present, [-2, -1], corpus.prompt_chars[rows])))
    rows, keys = rows[order], keys[order]
    ties, leaders, which, sizes = np.unique(
        corpus.ties[rows], return_index=True, return_inverse=True, return_counts=True
    )

    drawn = draw(keys[leaders], seed, "side") / 2.0**64 < eval_fraction
    too_large = sizes > max(eval_fraction * len(rows), min(_SMALL_CHAIN, len(rows) / 2), 1)
    pinned = np.isin(ties, corpus.ties[corpus.kept & (corpus.sides == TRAIN)])
    corpus.sides[rows] = np.where((drawn & ~too_large & ~pinned)[which], EVAL, TRAIN)
    links = "Twins, groups or images" if len(corpus.images) else "Twins or groups"
    warnings = [
        f"{links} chain {size} rows together. That is too many for the eval share, so they all train."
        for size in (sorted(sizes[too_large], reverse=True) if eval_fraction else ())
    ]
    ungrouped = corpus.kept & twins.in_form & (corpus.groups == 0)
    if (corpus.sides[ungrouped] == EVAL).any():
        warnings.append(
            f"{ungrouped.sum()} rows share most of their prompt. That text was taken for a form, and is in "
            "both train and eval. If it is a case or a passage, set `group_by` to keep its rows on one side."
        )
    return warnings


def tie(corpus: Corpus, twins: Twins) -> None:
    """A removed duplicate still ties its group to the row that was kept in its place."""
    repeats = np.isin(corpus.reasons, [REASONS.index(Reason.DUPLICATE), REASONS.index(Reason.NEAR_DUPLICATE)])
    rows = np.flatnonzero(corpus.kept | repeats)
    grouped = rows[corpus.groups[rows] != 0]
    ties = Ties(len(corpus.ids))
    ties.tie_equal(rows, twins.chains[rows])
    ties.tie_equal(grouped, corpus.groups[grouped])
    shown = corpus.kept[corpus.showing]
    ties.tie_equal(corpus.showing[shown], corpus.images[shown])
    corpus.ties[corpus.kept] = ties.labels()[corpus.kept]


def mix(corpus: Corpus, sources: Mapping[str, Source], seed: int) -> None:
    """Apply caps, then weights. It comes after the split, so that thinning a source moves no row."""

    def thin(candidates: Mask, count: int, reason: Reason) -> None:
        rows = np.flatnonzero(candidates)
        corpus.reject(rows[np.argsort(draw(corpus.ids[rows], seed, "mix"))][count:], reason)

    for name, source in sources.items():
        if source.max_rows:
            thin(corpus.kept & corpus.of_source(name), source.max_rows, Reason.OVER_CAP)

    weights = {name: source.weight for name, source in sources.items() if source.weight}
    training = {name: corpus.kept & corpus.of_source(name) & (corpus.sides == TRAIN) for name in weights}
    if empty := [name for name, rows in training.items() if not rows.any()]:
        raise UserError(f"data.sources.{empty[0]} has a `weight` but no training rows. Remove its weight.")
    rows_per_weight = min((training[name].sum() / weight for name, weight in weights.items()), default=0)
    for name, weight in weights.items():
        thin(training[name], max(1, round(rows_per_weight * weight)), Reason.OVER_WEIGHT)
