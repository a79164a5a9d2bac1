"""What `rows.jsonl` does not say about a source: `notes.json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tiertune.data.identifiers import redact
from tiertune.files import write_json

MAX_UNUSED = 1000
"""Bounds the notes on a file whose keys are data."""
_NAME_CHARS = 300
_FILES_SHOWN = 3


@dataclass
class Notes:
    """The counters count rows."""

    identifiers: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    file_warnings: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The files that each warning is about."""

    def count_unused(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.unused or len(self.unused) < MAX_UNUSED:
                self.unused[name] += 1

    def write(self, path: Path) -> None:
        unused: Counter[str] = Counter()
        for name, rows in self.unused.items():
            unused[redact(name)[:_NAME_CHARS].encode(errors="replace").decode()] += rows
        counts = {"identifiers": self.identifiers, "changes": self.changes, "unused_columns": unused}
        warnings = [f"{_some(files)}: {warning}" for warning, files in self.file_warnings.items()]
        write_json(
            path,
            {
                "format_version": 1,
                **{key: dict(sorted(rows.items())) for key, rows in counts.items()},
                "warnings": warnings + self.warnings,
            },
        )


def _some(files: list[str]) -> str:
    more = len(files) - _FILES_SHOWN
    return ", ".join(files[:_FILES_SHOWN]) + (f" and {more} more" if more > 0 else "")
