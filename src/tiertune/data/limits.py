"""Bounds that no real dataset meets, so that a broken file is refused before it fills memory or disk."""

import re
from pathlib import Path
from typing import Any

from tiertune.data.reasons import Reason, Rejected

MAX_ROW_BYTES = 16 * 2**20
MAX_NESTING = 64
MAX_PIXELS = 64_000_000
MAX_EXPANSION = 200
ALWAYS_EXPANDED_BYTES = 512 * 2**20

_TEXTS = "(large_)?(string|binary)"

ROW_LIMIT = f"a row may hold {MAX_ROW_BYTES // 2**20} MiB"
NESTING_LIMIT = f"a row may be nested {MAX_NESTING} levels deep"


class Unreadable(Exception):
    """A fault of a whole file. The caller adds the file's name."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def check_expansion(expanded_bytes: int, stored: Path) -> None:
    if expanded_bytes > ALWAYS_EXPANDED_BYTES and expanded_bytes > MAX_EXPANSION * stored.stat().st_size:
        raise Unreadable(
            f"it decompresses to over {ALWAYS_EXPANDED_BYTES // 2**20} MiB and over {MAX_EXPANSION} times "
            "its size, which is the limit. If it is sound, store it as uncompressed JSONL or CSV."
        )


def copied_size(array: Any, levels: int = MAX_NESTING) -> int:
    """The bytes of an Arrow array, once each row has its own copy of the values that they share."""
    import pyarrow as pa

    if pa.types.is_nested(array.type):
        if levels == 1:
            raise Unreadable(f"{NESTING_LIMIT}, and its columns are deeper.")
        parts = [array.values] if hasattr(array, "values") else map(array.field, range(array.type.num_fields))
        return len(array) + sum(copied_size(part, levels - 1) for part in parts)
    if pa.types.is_dictionary(array.type) and re.fullmatch(_TEXTS, str(array.type.value_type)):
        import pyarrow.compute as pc

        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py())
    return max(int(array.nbytes), len(array))


def check_nesting(value: object, levels: int = MAX_NESTING) -> None:
    if isinstance(value, dict | list):
        if levels == 0:
            raise Rejected(Reason.TOO_DEEP, NESTING_LIMIT)
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                check_nesting(item, levels - 1)
