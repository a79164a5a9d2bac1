"""Texts as sets of hashed word 5-grams. A batch is hashed at once, with no Python object for a word."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Indexes = NDArray[np.int64]
Mask = NDArray[np.bool_]

WORDS = 5
_HASH_BITS = 48
_BATCH_CHARS = 2**18
_BATCH_TEXTS = 512
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_FOLD = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32 for byte in range(256)
)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


@dataclass(frozen=True)
class ShingleSets:
    """The sorted, distinct shingles of each text, end to end. A text under five words has one."""

    hashes: Hashes
    owners: Indexes
    starts: Indexes
    sizes: Indexes

    def keys(self) -> Hashes:
        """Equal for texts with the same shingles."""
        return np.add.reduceat(mixed(self.hashes), self.starts)

    def without(self, unwanted: Hashes) -> "ShingleSets":
        """A text that has nothing else keeps its least shingle."""
        if not len(unwanted):
            return self
        wanted = ~among(self.hashes, unwanted)
        wanted[self.starts[~np.logical_or.reduceat(wanted, self.starts)]] = True
        sizes = np.bincount(self.owners[wanted])
        return ShingleSets(self.hashes[wanted], self.owners[wanted], np.cumsum(sizes) - sizes, sizes)

    def each(self) -> list[Hashes]:
        return np.split(self.hashes, self.starts[1:])


def among(hashes: Hashes, ordered: Hashes) -> Mask:
    """`np.isin`, which would sort `ordered` again at every call."""
    if not len(ordered):
        return np.zeros(len(hashes), np.bool_)
    return np.asarray(ordered.take(ordered.searchsorted(hashes), mode="clip") == hashes)


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser: each bit of a result depends on all bits of its value."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def shingle_batches(texts: Iterable[str]) -> Iterator[ShingleSets]:
    """Batches small enough to stay in the processor's cache."""
    batch, chars = [], 0
    for text in texts:
        batch.append(text)
        chars += len(text)
        if chars > _BATCH_CHARS or len(batch) == _BATCH_TEXTS:
            yield _shingle_sets(batch)
            batch, chars = [], 0
    if batch:
        yield _shingle_sets(batch)


def _shingle_sets(texts: Sequence[str]) -> ShingleSets:
    words, counts = _word_hashes(texts)
    # Zeros after each text's words keep a shingle from running into the next text.
    padded = np.zeros(len(words) + WORDS * (len(texts) + 1), np.uint64)
    padded[np.arange(len(words)) + WORDS * np.repeat(np.arange(len(texts)), counts)] = words
    grams = padded[:-WORDS].copy()
    for offset in range(1, WORDS):
        grams *= _ODD
        grams += padded[offset : offset - WORDS]

    totals = np.maximum(counts - WORDS + 1, 1)
    owners = np.repeat(np.arange(len(texts)), totals)
    skipped = counts + WORDS - totals
    grams = grams[np.arange(len(owners)) + (np.cumsum(skipped) - skipped)[owners]]
    shift = np.uint64(_HASH_BITS)
    keyed = np.sort(owners.astype(np.uint64) << shift | mixed(grams) >> (np.uint64(64) - shift))
    keyed = keyed[np.append(True, keyed[1:] != keyed[:-1])]
    owners = (keyed >> shift).astype(np.int64)
    sizes = np.bincount(owners)
    return ShingleSets(keyed & np.uint64(2**_HASH_BITS - 1), owners, np.cumsum(sizes) - sizes, sizes)


def _word_hashes(texts: Sequence[str]) -> tuple[Hashes, Indexes]:
    """Words are runs of letters and digits, in any case. Returns all their hashes, and each text's count."""
    encoded = [(text if text.isascii() else _BEYOND_ASCII.sub(_folded, text)).encode() for text in texts]
    data = b" ".join([b"", *encoded, b" " * 8]).translate(_FOLD)
    is_word = np.frombuffer(data, np.uint8) != 32
    edges = np.flatnonzero(is_word[1:] != is_word[:-1]) + 1
    starts, lengths = edges[0::2], edges[1::2] - edges[0::2]

    eight_bytes = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    hashes = eight_bytes[starts] & _FIRST_BYTES[np.minimum(lengths, 8)]
    longer = np.flatnonzero(lengths > 8)
    hashes[longer] ^= mixed(
        eight_bytes[starts[longer] + 8] & _FIRST_BYTES[np.minimum(lengths[longer] - 8, 8)]
    )
    for word in np.flatnonzero(lengths > 16):
        hashes[word] ^= np.uint64(zlib.crc32(data[starts[word] : starts[word] + lengths[word]]))
    ends = np.cumsum([len(text) + 1 for text in encoded])
    return mixed(hashes), np.diff(np.searchsorted(starts, ends), prepend=0)


def _folded(match: re.Match[str]) -> str:
    return _folded_character(match[0])


@cache
def _folded_character(character: str) -> str:
    """Scripts written without spaces count each character as a word."""
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    unspaced = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI"))
    return f" {character} " if unspaced else unicodedata.normalize("NFKD", character).casefold()
