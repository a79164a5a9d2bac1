"""The few numbers that stand for a text when it is compared with others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tiertune.data.shingles import Hashes, Indexes, ShingleSets, mixed, shingle_batches

PERMUTATIONS = 128
BITMAP_BITS = 2048
_MISSED = 1e-4
"""At most this share of the pairs right at the threshold have no band in common."""
_MULTIPLIERS = mixed(np.arange(1, PERMUTATIONS + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)


@dataclass(frozen=True)
class Sketch:
    """Of several texts. `shingles` holds all of theirs end to end, and `sizes` how many each has."""

    shingles: Hashes
    sizes: Indexes
    keys: Hashes
    bitmaps: Hashes
    bands: NDArray[np.uint32]


def band_size(threshold: float) -> int:
    return max(size for size in range(1, 17) if (1 - threshold**size) ** (PERMUTATIONS // size) <= _MISSED)


def sketch(texts: Iterable[str], band_size: int, without: Hashes) -> list[Sketch]:
    return [
        Sketch(sets.hashes, sets.sizes, sets.keys(), _bitmaps(sets), _bands(sets, band_size))
        for sets in (whole.without(without) for whole in shingle_batches(texts))
    ]


def _bitmaps(sets: ShingleSets) -> Hashes:
    """Each shingle flips one bit."""
    bits = sets.owners * BITMAP_BITS + (sets.hashes >> np.uint64(32)).astype(np.int64) % BITMAP_BITS
    counts = np.zeros(len(sets.sizes) * BITMAP_BITS, np.uint8)
    np.add.at(counts, bits, np.uint8(1))
    return np.packbits(counts & 1).view(np.uint64).reshape(len(sets.sizes), -1)


def _bands(sets: ShingleSets, size: int) -> NDArray[np.uint32]:
    """For each band and text, a hash of the text's least shingles under `size` permutations."""
    short = sets.hashes.astype(np.uint32)
    permuted, minima = np.empty_like(short), np.empty((PERMUTATIONS, len(sets.sizes)), np.uint32)
    for multiplier, minimum in zip(_MULTIPLIERS, minima, strict=True):
        np.minimum.reduceat(np.multiply(short, multiplier, out=permuted), sets.starts, out=minimum)
    bands = minima[: PERMUTATIONS // size * size].reshape(-1, size, len(sets.sizes))
    return np.asarray(mixed(bands.astype(np.uint64)).sum(axis=1), np.uint32)
