"""Keeps test questions out of training."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tiertune.data.boilerplate import form_size
from tiertune.data.content import answer_text, prompt_text
from tiertune.data.corpus import EVAL, Corpus, image_key
from tiertune.data.reasons import Reason
from tiertune.data.shingles import WORDS, Hashes, Indexes, Mask, shingle_batches
from tiertune.data.twins import Twins
from tiertune.files import Json, read_jsonl
from tiertune.jobs.data import ROWS


def remove_overlap(corpus: Corpus, twins: Twins, side: int, reason: Reason) -> None:
    """Rows that share a group, an image or a chain of twins with one that the config puts on this side."""
    held_out = corpus.kept & (corpus.sides == side)
    in_group = (corpus.groups != 0) & np.isin(corpus.groups, corpus.groups[held_out])
    with_image = corpus.with_any(corpus.images[held_out[corpus.showing]])
    tied = in_group | with_image | np.isin(twins.chains, twins.chains[held_out])
    corpus.reject(corpus.kept & ~held_out & tied, reason)


def remove_benchmark_overlap(corpus: Corpus, twins: Twins, build: Path) -> int:
    """Rows that hold a benchmark's prompt anywhere, in whatever wrapping. Returns how many they are.

    A question about an image is found by that image.
    """

    def items() -> Iterator[Json]:
        return (row for row in read_jsonl(build / ROWS) if row.get("split") == "eval" and "reason" not in row)

    prompts = _Prompts((prompt_text(item) for item in items() if "images" not in item), twins.threshold)
    images = np.array([image_key(name) for item in items() for name in item.get("images", ())], np.uint64)
    rows = np.flatnonzero(corpus.kept & (corpus.sides != EVAL))
    texts = (f"{prompt_text(row)}\n{answer_text(row)}" for row in corpus.rows(rows))
    # A prompt under five words has no 5-gram to be found by, and is matched whole.
    is_whole = np.isin(twins.prompts.keys[rows], prompts.keys)
    rows = rows[prompts.found_in(texts) | is_whole | corpus.with_any(images)[rows]]
    corpus.reject(rows, Reason.OVERLAPS_BENCHMARK)
    return len(rows)


class _Prompts:
    """An index from each shingle to the prompts that have it."""

    def __init__(self, texts: Iterable[str], threshold: float) -> None:
        batches = list(shingle_batches(texts))
        hashes = np.concatenate([np.empty(0, np.uint64), *(sets.hashes for sets in batches)])
        sizes = np.concatenate([np.empty(0, np.int64), *(sets.sizes for sets in batches)])
        order = np.argsort(hashes)
        self.keys = np.concatenate([np.empty(0, np.uint64), *(sets.keys() for sets in batches)])
        self._hashes, self._owners = hashes[order], np.repeat(np.arange(len(sizes)), sizes)[order]
        self._own = _own(hashes, sizes)[order]
        self._needed = threshold * sizes - 1e-9
        own = np.bincount(self._owners, self._own, len(sizes))
        # A form's last entry is one shingle, so where a word's five may not be missing, none may.
        is_short_form = (own < sizes) & ((1 - threshold) * own < WORDS)
        self._own_needed = np.where(is_short_form, own, threshold * own) - 1e-9
        self._sieve = np.zeros(2**24, np.bool_)
        self._sieve[hashes % np.uint64(len(self._sieve))] = True

    def found_in(self, texts: Iterable[str]) -> Mask:
        found = [np.empty(0, np.bool_)]
        for sets in shingle_batches(texts):
            likely = self._sieve[sets.hashes & np.uint64(len(self._sieve) - 1)]
            starts = np.searchsorted(self._hashes, sets.hashes[likely], "left")
            counts = np.searchsorted(self._hashes, sets.hashes[likely], "right") - starts
            entries = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
            pairs = np.repeat(sets.owners[likely], counts) * len(self._needed) + self._owners[entries]
            pairs, which, shared = np.unique(pairs, return_inverse=True, return_counts=True)
            rows, prompts = np.divmod(pairs, max(len(self._needed), 1))
            own = np.bincount(which, self._own[entries], len(pairs))
            holds = (shared >= self._needed[prompts]) & (own >= self._own_needed[prompts])
            found.append(np.isin(np.arange(len(sets.sizes)), rows[holds]))
        return np.concatenate(found)


def _own(hashes: Hashes, sizes: Indexes) -> Mask:
    """All of a prompt's shingles, or, where most are a form that many prompts share, its rarer ones."""
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    own, least = np.ones(len(hashes), np.bool_), form_size(len(sizes))
    if counts.max(initial=0) >= least:
        for end, size in zip(np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
            sharers = counts[which[end - size : end]]
            if (usual := np.median(sharers)) >= least:
                own[end - size : end] = sharers < 0.8 * usual
    return own
