"""Every request to a teacher with its reply, stored as it arrives. A source has one journal for all builds.

Each line is an object with an `id` of the form of a row's, and in `from` the ids of what it was made from.
Most are an exchange, whose id is a digest of its request. Others tie a `row` to the replies behind it, or a
local model to its weights. A line ends in a checksum, so that a damaged reply is never used.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

import orjson
import xxhash

from tiertune.chain.locks import lock
from tiertune.chain.project import STORE
from tiertune.errors import UserError
from tiertune.files import Json, atomic

JOURNALS = STORE / "replies"
STORED_ONLY = "TIERTUNE_STORED_REPLIES_ONLY"
"""A variable that `reproduce` sets: a reply that is not in the journal is an error, and nobody is asked."""

_ENDING = b',"checksum":"%016x"}\n'
_ENDING_BYTES = len(_ENDING % 0)


def journal_path(source: str) -> Path:
    return JOURNALS / f"{source}.jsonl"


def entries(path: Path) -> Iterator[tuple[bytes, Json | None]]:
    """Each line, and its entry unless a kill or a disk has damaged it."""
    with path.open("rb") as file:
        for line in file:
            yield line, orjson.loads(line) if line == _closed(line[:-_ENDING_BYTES]) else None


def first_damaged_line(path: Path) -> int | None:
    """A last line that a kill cut off is no damage."""
    numbered = enumerate(entries(path), 1)
    return next((number for number, (line, entry) in numbered if not entry and line.endswith(b"\n")), None)


def scrub(path: Path, must_go: Callable[[str], object]) -> None:
    """Damaged lines go too, since nothing tells whose text they hold."""
    with atomic(path) as draft, draft.open("wb") as file:
        file.writelines(line for line, entry in entries(path) if entry and not must_go(entry["id"]))


def _closed(start: bytes) -> bytes:
    """`start` is an object without its last brace."""
    return start + _ENDING % xxhash.xxh3_64_intdigest(start)


class Journal:
    """Memory holds only where each entry is. `requests` and `tokens` are all that the journal has cost."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._file, self._end = file, 0
        self._places: dict[str, tuple[int, int]] = {}
        self.requests = self.tokens = 0
        for line, entry in entries(path):
            if entry:
                self._note(entry, len(line))
            self._end += len(line) if line.endswith(b"\n") else 0
        file.truncate(self._end)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        if (held := lock(path.with_suffix(".lock"), wait=False)) is None:
            raise UserError(f"Another process is writing {path}. Wait for it, or stop it first.")
        path.touch()
        with held, path.open("r+b") as file:
            journal = cls(path, file)
            try:
                yield journal
            finally:
                journal.sync()

    def __contains__(self, entry_id: str) -> bool:
        return entry_id in self._places

    def get(self, entry_id: str) -> Json | None:
        return orjson.loads(self.line(entry_id)) if entry_id in self._places else None

    def line(self, entry_id: str) -> bytes:
        offset, size = self._places[entry_id]
        return os.pread(self._file.fileno(), size, offset)

    def add(self, entry: Json) -> None:
        line = _closed(orjson.dumps(entry)[:-1])
        self._write(line, self._end)
        self._note(entry, len(line))
        self._end += len(line)

    def erase(self, entry_id: str) -> None:
        """Leaves the id alone, so that the request is not made again."""
        offset, size = self._places[entry_id]
        self._write(_closed(orjson.dumps({"id": entry_id})[:-1].ljust(size - _ENDING_BYTES)), offset)

    def sync(self) -> None:
        """Against a power cut. What is written is safe from a kill already."""
        os.fsync(self._file.fileno())

    def _write(self, content: bytes, offset: int) -> None:
        self._file.seek(offset)
        self._file.write(content)
        self._file.flush()

    def _note(self, entry: Json, size: int) -> None:
        self._places[entry["id"]] = self._end, size
        if reply := entry.get("reply"):
            self.requests += 1
            self.tokens += reply["prompt_tokens"] + reply["completion_tokens"]
