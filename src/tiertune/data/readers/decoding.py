"""Bytes to lines of text, whatever their compression and encoding."""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import count, filterfalse
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes
from xopen import xopen

from tiertune.data.limits import MAX_ROW_BYTES, ROW_LIMIT, Unreadable, check_expansion
from tiertune.data.readers.raw import Hints

# Each with what is added to the library's score, where lower is better: text is never UTF-8 by chance.
# Offered every code page, it takes "5 µg" for Big5.
_ENCODINGS = {"utf_8": -9, "utf_16": -9, "utf_32": -9, "cp1252": 0, "utf_16_le": 0.2, "utf_16_be": 0.2}
_MID_CHARACTER = re.compile(rb"(?s)[\x80-\xbf]|.?[\xdc-\xdf]")


def decompressed(path: Path, copy: Path) -> Path:
    """xopen trusts a name before the content, so it is given none. It does not know pzstd's first frame."""
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as stored:
        file = xopen(stored, "rb", threads=0, format="zst" if stored.peek()[1:4] == b"*M\x18" else None)
        if file is stored:
            return path
        try:
            with file, copy.open("wb") as target:
                while target.write(file.read(2**20)):
                    check_expansion(target.tell(), path)
        except Exception as error:  # Each codec has errors of its own.
            raise Unreadable(f"it is cut off, damaged or too large: {error}") from None
    return copy


def open_text(path: Path, hints: Hints) -> TextIO:
    """Bytes that the encoding lacks become surrogates, for which their row alone is rejected."""
    with path.open("rb") as stored:  # Only bytes beyond ASCII tell encodings apart, and they may come late.
        blocks = filterfalse(bytes.isascii, iter(partial(stored.read, 128), b""))
        sample = next(blocks, b"") + stored.read(4096) or os.pread(stored.fileno(), 128, 0)
    sample = sample[: next(end for end in count(128, 4) if not _MID_CHARACTER.match(sample, end))]
    found = from_bytes(sample, threshold=3, cp_isolation=list(_ENCODINGS), preemptive_behaviour=False)
    score, best = min([(0.45, ""), *((m.chaos + _ENCODINGS[m.encoding], m.encoding) for m in found)])
    if not (encoding := best if any(m.bom for m in found) else hints.encoding or best):
        raise Unreadable("it is not text in UTF-8, UTF-16 or Windows-1252. If it is text, set `encoding`.")
    if score >= 0 and not hints.encoding:
        hints.warn(f"it was read as {best.replace('cp', 'Windows-')}. If that is wrong, set `encoding`.")
    return path.open(encoding=re.sub("utf.8$", "utf-8-sig", encoding), errors="surrogateescape")


def lines(file: TextIO, *, cut: bool = False) -> Iterator[tuple[int, str]]:
    """Numbered, from the start. With `cut`, one over the limit is no fault, and only its start is given."""
    file.seek(0)
    for number, line in enumerate(iter(partial(file.readline, MAX_ROW_BYTES + 1), ""), 1):
        if len(line) > MAX_ROW_BYTES and not cut:
            raise Unreadable(f"{ROW_LIMIT}, and this one is larger.", number)
        yield number, line.rstrip("\x1a")
        while line and not line.endswith("\n"):
            line = file.readline(2**20)
