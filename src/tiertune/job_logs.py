"""Reads a job's log while it is being written, from any process and any node."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

_RECORD = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} ([A-Z]+) ", re.MULTILINE)
_COUNT = re.compile(r"(?<![\w/.-])(\d[\d,]*)(?:/| of )(\d[\d,]*)(?![\w/])")


@dataclass(frozen=True)
class Entry:
    level: int
    text: str


@dataclass(frozen=True)
class Progress:
    """What a job last said it was doing. A line such as `step 3/98` or `20 of 35 rows` says how far it is."""

    text: str
    done: int | None = None
    total: int | None = None


class JobLog:
    def __init__(self, path: Path) -> None:
        self.path, self._offset = path, 0
        self.progress: Progress | None = None
        self.errors: list[str] = []

    def read(self) -> list[Entry]:
        """The entries since the last call."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                new = file.read()
        except OSError:
            return []
        new = new[: new.rfind(b"\n") + 1]
        self._offset += len(new)
        levels, parts = logging.getLevelNamesMapping(), _RECORD.split(new.decode(errors="replace"))
        entries = [
            Entry(levels.get(level, logging.INFO), text.rstrip())
            for level, text in zip(parts[1::2], parts[2::2], strict=True)
        ]
        for entry in entries:
            self._note(entry)
        return entries

    def _note(self, entry: Entry) -> None:
        if entry.level >= logging.ERROR and entry.text not in self.errors:  # Each rank may say the same.
            self.errors.append(entry.text)
        if entry.level != logging.INFO:
            return
        line, last = entry.text.strip().partition("\n")[0], self.progress
        if count := _COUNT.search(line):
            self.progress = Progress(line, *(int(number.replace(",", "")) for number in count.groups()))
        elif last is None or last.done == last.total:
            self.progress = Progress(line)
