"""Finds texts that are near each other, in time that grows with their number and not with their pairs.

MinHash bands propose pairs. A bitmap of each text's shingles rules out most that are too far apart and
never one that is near. The exact Jaccard similarity, from shingles kept on disk, decides the rest.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO

import numpy as np

from tiertune.chain.cores import on_cores
from tiertune.data.minhash import BITMAP_BITS, PERMUTATIONS, band_size, sketch
from tiertune.data.shingles import WORDS, Hashes, Indexes, Mask, mixed

_NEIGHBOURS = 64
"""In a band's bucket, a text is compared with this many. Only boilerplate fills a bucket further."""
ONE_WORD = 2 * WORDS
"""How many shingles only one of two texts has, when a word is changed."""
_PAIRS_AT_ONCE = 4096
NOTHING: Hashes = np.empty(0, np.uint64)


class Ties:
    """Disjoint sets of rows. A set's label is its lowest row."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def labels(self) -> Indexes:
        while not np.array_equal(grandparents := self._parents[self._parents], self._parents):
            self._parents = grandparents
        return self._parents.copy()

    def label(self, row: int) -> int:
        while (parent := int(self._parents[row])) != row:
            self._parents[row] = row = int(self._parents[parent])
        return row

    def tie(self, first: int, second: int) -> None:
        low, high = sorted((self.label(first), self.label(second)))
        self._parents[high] = low

    def tie_equal(self, rows: Indexes, keys: Hashes | Indexes) -> None:
        """Tie those of `rows` that have the same key."""
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        leaders = rows[firsts][which]
        for row, leader in zip(
            rows[rows != leaders].tolist(), leaders[rows != leaders].tolist(), strict=True
        ):
            self.tie(row, leader)


def sets_of(labels: Indexes, least: float = 2) -> Iterator[Indexes]:
    """The places of each label that occurs at least this often."""
    _, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    places = np.flatnonzero(counts[which] >= least)
    places = places[np.argsort(labels[places], kind="stable")]
    return filter(len, np.split(places, np.flatnonzero(np.diff(labels[places])) + 1))


class Sketches:
    """About 400 bytes in memory for each of `count` texts. Their shingles go to the end of `spill`."""

    def __init__(
        self,
        batches: Sequence[Iterable[str]],
        count: int,
        threshold: float,
        spill: IO[bytes],
        without: Hashes = NOTHING,
    ) -> None:
        self._threshold, self._spill, self._of_a_form = threshold, spill, bool(len(without))
        size = band_size(threshold)
        self._bands = np.empty((PERMUTATIONS // size, count), np.uint32)
        self._bitmaps = np.empty((count, BITMAP_BITS // 64), np.uint64)
        self._sizes = np.empty(count, np.int64)
        self.keys: Hashes = np.empty(count, np.uint64)
        """Equal for texts with the same shingles."""
        done, first = 0, spill.tell() // 8
        for part in chain.from_iterable(on_cores(partial(sketch, band_size=size, without=without), batches)):
            rows = slice(done, done := done + len(part.sizes))
            self._sizes[rows], self.keys[rows] = part.sizes, part.keys
            self._bitmaps[rows], self._bands[:, rows] = part.bitmaps, part.bands
            spill.write(part.shingles.data)
        spill.flush()
        self._starts = first + np.cumsum(self._sizes) - self._sizes

    def least_apart(self, firsts: Indexes | int, seconds: Indexes) -> Indexes:
        """Each bit in which two bitmaps differ stands for a shingle that only one of the texts has."""
        differing = np.bitwise_count(self._bitmaps[firsts] ^ self._bitmaps[seconds])
        return np.asarray(differing.sum(axis=-1, dtype=np.int64))

    def may_be_near(self, firsts: Indexes | int, seconds: Indexes) -> Mask:
        allowed = (self._sizes[firsts] + self._sizes[seconds]) * (1 - self._threshold) / (1 + self._threshold)
        return np.asarray(self.least_apart(firsts, seconds) <= np.maximum(allowed + 1e-6, ONE_WORD))

    def are_near(self, first: int, second: int, one_word_margin: float = 0) -> bool:
        """Texts no more than a word apart may fall short of the threshold by the margin."""
        if self.keys[first] == self.keys[second]:
            return True
        shared, apart = self.compare(first, second)
        if self._of_a_form and len(shared) < min(self._sizes[first], self._sizes[second]):
            apart = max(apart, ONE_WORD)  # A form's last entry spoils one shingle, and counts like any other.
        margin = one_word_margin if apart <= ONE_WORD else 0
        return len(shared) / (len(shared) + apart) >= self._threshold - margin

    def compare(self, first: int, second: int) -> tuple[Hashes, int]:
        """The shingles that both texts have, and how many only one has."""
        both = np.sort(np.frombuffer(self._bytes(first) + self._bytes(second), np.uint64))
        shared = both[1:][both[1:] == both[:-1]]
        return shared, len(both) - 2 * len(shared)

    def sample(self, rows: Indexes, size: int) -> list[Hashes]:
        """The shingles of some distinct texts among `rows`, whose order plays no part."""
        firsts = np.unique(self.keys[rows], return_index=True)[1][:size]
        return [np.frombuffer(self._bytes(row), np.uint64) for row in rows[firsts].tolist()]

    def _bytes(self, row: int) -> bytes:
        return os.pread(self._spill.fileno(), 8 * int(self._sizes[row]), 8 * int(self._starts[row]))

    def chains(self, partitions: Hashes | None = None, one_word_margin: float = 0) -> Indexes:
        """Labels, equal for texts that near pairs link. Only texts of one partition are paired."""
        salts = np.zeros_like(self.keys) if partitions is None else mixed(partitions)
        ties, keys = Ties(len(self.keys)), self.keys ^ salts
        ties.tie_equal(np.arange(len(keys)), keys)
        # One text for each key, in the keys' order, so that the order of the texts changes nothing.
        distinct = np.unique(keys, return_index=True)[1]
        for band, following in zip(self._bands, np.roll(self._bands, -1, axis=0), strict=True):
            buckets = (band[distinct] ^ salts[distinct]) << np.uint64(32)
            order = np.argsort(buckets | following[distinct], kind="stable")
            for first, second in self._candidates(distinct[order], buckets[order], salts, ties):
                if ties.label(first) != ties.label(second) and self.are_near(first, second, one_word_margin):
                    ties.tie(first, second)
        return ties.labels()

    def _candidates(
        self, rows: Indexes, buckets: Hashes, salts: Hashes, ties: Ties
    ) -> Iterator[tuple[int, int]]:
        """Neighbours in a bucket that may be near, and were not tied when their turn came."""
        places = np.arange(len(rows))
        for distance in range(1, _NEIGHBOURS + 1):
            places = places[places + distance < len(rows)]
            places = places[buckets[places] == buckets[places + distance]]
            if not len(places):
                return
            labels, firsts, seconds = ties.labels(), rows[places], rows[places + distance]
            untied = np.flatnonzero((labels[firsts] != labels[seconds]) & (salts[firsts] == salts[seconds]))
            for start in range(0, len(untied), _PAIRS_AT_ONCE):
                pairs = untied[start : start + _PAIRS_AT_ONCE]
                pairs = pairs[self.may_be_near(firsts[pairs], seconds[pairs])]
                yield from zip(firsts[pairs].tolist(), seconds[pairs].tolist(), strict=True)
