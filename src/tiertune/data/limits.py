"""Bounds that no real dataset meets, so that a broken file is refused before it fills memory or disk."""

from tiertune.data.reasons import Reason, Rejected

MAX_ROW_BYTES = 16 * 2**20
MAX_NESTING = 64
MAX_EXPANSION = 200
ALWAYS_EXPANDED_BYTES = 512 * 2**20

ROW_LIMIT = f"a row may hold {MAX_ROW_BYTES // 2**20} MiB"
NESTING_LIMIT = f"a row may be nested {MAX_NESTING} levels deep"


class Unreadable(Exception):
    """A fault of a whole file. The caller adds the file's name."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def check_expansion(expanded_bytes: int, stored_bytes: int) -> None:
    if expanded_bytes > max(ALWAYS_EXPANDED_BYTES, MAX_EXPANSION * stored_bytes):
        raise Unreadable(
            f"it decompresses to over {ALWAYS_EXPANDED_BYTES // 2**20} MiB and over {MAX_EXPANSION} times "
            "its size, which is the limit. If it is sound, store it as uncompressed JSONL or CSV."
        )


def check_nesting(value: object, levels: int = MAX_NESTING) -> None:
    if isinstance(value, dict | list):
        if levels == 0:
            raise Rejected(Reason.TOO_DEEP, NESTING_LIMIT)
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                check_nesting(item, levels - 1)
