"""Twins: rows with equal or nearly equal user prompts."""

from typing import IO

import numpy as np

from tiertune.data.content import prompt_text
from tiertune.data.corpus import Corpus
from tiertune.data.similarity import Sketches
from tiertune.files import Json

_ONE_WORD_MARGIN = 0.05
"""One changed word spoils five shingles, which takes a prompt of 45 words just under 0.8."""


class Twins:
    """`chains` and `prompts.keys` have an item for every row. One rejected earlier has an empty prompt."""

    def __init__(self, corpus: Corpus, threshold: float, spill: IO[bytes]) -> None:
        self.threshold = threshold
        texts = corpus.batches(_prompt, np.arange(len(corpus.ids)))
        self.prompts = Sketches(texts, len(corpus.ids), threshold, spill)
        chains = self.prompts.chains(one_word_margin=_ONE_WORD_MARGIN)
        self.chains = np.where(corpus.kept, chains, len(chains) + np.arange(len(chains)))


def _prompt(row: Json) -> str:
    return "" if "reason" in row else prompt_text(row)
