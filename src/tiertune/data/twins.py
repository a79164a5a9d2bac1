"""Twins: rows with equal or nearly equal user prompts, once a form that many share is set aside.

One question about different images makes no twins.
"""

from typing import IO

import numpy as np

from tiertune.data.boilerplate import form_size, tally
from tiertune.data.content import prompt_text
from tiertune.data.corpus import Corpus
from tiertune.data.shingles import Hashes, Indexes
from tiertune.data.similarity import NOTHING, Sketches, sets_of
from tiertune.files import Json

_ONE_WORD_MARGIN = 0.05
"""One changed word spoils five shingles, which takes a prompt of 45 words just under 0.8."""
_SAMPLE = 200
_LAYERS = 3
"""Of boilerplate: standing instructions, a form inside them, and its usual entries."""


class Twins:
    """`chains` and `prompts.keys` have an item for every row. One rejected earlier has an empty prompt."""

    def __init__(self, corpus: Corpus, threshold: float, spill: IO[bytes]) -> None:
        self.threshold, self._corpus, self._spill = threshold, corpus, spill
        count, kept = len(corpus.ids), np.flatnonzero(corpus.kept)
        self.prompts = Sketches(corpus.batches(_prompt, np.arange(count)), count, threshold, spill)
        chains = self.prompts.chains(corpus.image_sets, one_word_margin=_ONE_WORD_MARGIN)
        self.chains = np.where(corpus.kept, chains, count + np.arange(count))
        self.in_form = np.zeros(count, np.bool_)
        """The rows whose chains are those of their own words alone."""
        self._form_size = form_size(len(np.unique(self.prompts.keys[kept])))
        for places in sets_of(self.chains[kept], self._form_size):
            self._untie(kept[places], NOTHING, _LAYERS)

    def _untie(self, rows: Indexes, boilerplate: Hashes, layers: int) -> None:
        """Chain one chain's rows again without what most of them say, if that is most of what they say."""
        keys, firsts, which = np.unique(self.prompts.keys[rows], return_index=True, return_inverse=True)
        if len(keys) < self._form_size:
            return
        sample = self.prompts.sample(rows, _SAMPLE)
        shingles, counts = tally(np.setdiff1d(each, boilerplate, assume_unique=True) for each in sample)
        common, recurring = counts > len(sample) / 2, counts > len(sample) / 10
        if layers and 2 * counts[common].sum() > counts.sum():
            boilerplate = np.union1d(boilerplate, shingles[common])
            texts = self._corpus.batches(_prompt, rows)
            own = Sketches(texts, len(rows), self.threshold, self._spill, boilerplate)
            self.chains[rows] = rows[own.chains(one_word_margin=_ONE_WORD_MARGIN)]
            self.in_form[rows] = True
            for places in sets_of(self.chains[rows], self._form_size):
                self._untie(rows[places], boilerplate, layers - 1)
        elif len(boilerplate) and 2 * counts[recurring].sum() >= counts.sum():
            # A form of many boxes to tick: each row is a box away from another, and none is a copy.
            self.chains[rows] = rows[firsts][which]


def _prompt(row: Json) -> str:
    return "" if "reason" in row else prompt_text(row)
