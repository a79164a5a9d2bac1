"""What `rows.jsonl` does not say about a source: `notes.json`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tiertune.data.identifiers import redact
from tiertune.files import write_json

MAX_UNUSED = 1000
"""Bounds the notes on a file whose keys are data."""
_NAME_CHARS = 300
_ALIKE_SHOWN = 3


@dataclass
class Notes:
    """The counters count rows."""

    identifiers: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)
    subgroups: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    _of_files: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """Files and their warnings, by what a warning says apart from its numbers."""

    def warn_of_file(self, name: str, warning: str) -> None:
        self._of_files.setdefault(re.sub(r"\d+", "", warning), []).append((name, warning))

    def count_unused(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.unused or len(self.unused) < MAX_UNUSED:
                self.unused[name] += 1

    def all_warnings(self) -> list[str]:
        return [warning for alike in self._of_files.values() for warning in _first_few(alike)] + self.warnings

    def write(self, path: Path) -> None:
        unused: Counter[str] = Counter()
        for name, rows in self.unused.items():
            unused[redact(name)[:_NAME_CHARS].encode(errors="replace").decode()] += rows
        counts = {"identifiers": self.identifiers, "changes": self.changes, "unused_columns": unused}
        counts["subgroups"] = self.subgroups
        write_json(
            path,
            {
                "format_version": 1,
                **{key: dict(sorted(rows.items())) for key, rows in counts.items()},
                "warnings": self.all_warnings(),
            },
        )


def _first_few(alike: list[tuple[str, str]]) -> Iterator[str]:
    *first, last = (f"{name}: {warning}" for name, warning in alike[:_ALIKE_SHOWN])
    more = len(alike) - _ALIKE_SHOWN
    yield from (*first, f"{last} {more} more like this are not shown." if more > 0 else last)
