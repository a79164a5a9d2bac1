"""Text that many rows share, such as a form or standing instructions, and that so tells nothing of any."""

from collections.abc import Iterable

import numpy as np

from tiertune.data.shingles import Hashes, Indexes

FEW = 5
"""Text that no more rows share is never boilerplate: they may be copies of one row."""
_ALWAYS_A_FORM = 50
_SMALL_CHAIN = 10


def form_size(prompts: int) -> float:
    """Fewer prompts that share most of their text, of this many in all, may be questions on one passage."""
    return min(_ALWAYS_A_FORM, max(prompts / 10, min(_SMALL_CHAIN, prompts // 2) + 1, FEW + 1))


def tally(texts: Iterable[Hashes]) -> tuple[Hashes, Indexes]:
    """Every shingle of some texts, in order, and how many of them have it."""
    return np.unique(np.concatenate([np.empty(0, np.uint64), *texts]), return_counts=True)
