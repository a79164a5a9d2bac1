"""A first look at a file, by the code that `ingest` will read it with."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tiertune.config.data import Source
from tiertune.data.fields import plain_name
from tiertune.data.ingestion import Row, SourceReader, shown_columns
from tiertune.data.limits import Unreadable
from tiertune.data.notes import Notes
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints
from tiertune.data.reasons import Reason
from tiertune.data.recognition import is_recognised
from tiertune.jobs.source_files import source_files

PAIR = "preference pair"
_ROWS_LOOKED_AT = 1000


@dataclass(frozen=True)
class Preview:
    """`kinds` and `rejected` count the first rows. Both are empty where the shape is not recognised."""

    columns: list[str]
    kinds: Counter[str] = field(default_factory=Counter)
    rejected: Counter[Reason] = field(default_factory=Counter)
    unused: list[str] = field(default_factory=list)
    first_fault: str | None = None
    """Where the first rejected row is, and what is wrong with it."""
    has_label_lists: bool = False
    needs_setting: str | None = None
    """Why the file cannot be read until its source has one more key."""


def preview(path: Path, option: str) -> Preview:
    """`option` is what an error calls the path."""
    files = source_files(path, option)
    with TemporaryDirectory(prefix="tiertune-") as scratch:
        try:
            shapes = _shapes(next(iter(files.values())), Path(scratch))
        except Unreadable as error:
            if Source.model_fields.keys() & re.findall(r"`(\w+)", str(error)):
                return Preview([], needs_setting=str(error))
            shapes = []  # The reader says what is wrong, and where.
        columns = shown_columns(list(dict.fromkeys(name for shape in shapes for name in shape)))
        if shapes and not any(map(_fits, shapes)):
            return Preview(columns)
        seen = _read(path, option, files, Path(scratch), columns, label_lists=False)
        if not seen.kinds and Reason.LABEL_LIST in seen.rejected:
            return _read(path, option, files, Path(scratch), columns, label_lists=True)
        return seen


def _read(
    path: Path, option: str, files: Mapping[str, Path], scratch: Path, columns: list[str], label_lists: bool
) -> Preview:
    notes, source = Notes(), Source(path=str(path))
    reader = SourceReader(source, option, files, scratch, notes, benchmark=False, label_lists=label_lists)
    rows = next(reader.batches(eval_ids=()))
    faults = [row.place for row in rows if "reason" in row.place]
    located = (f"{one['file']}, line {one['line']}: {one.get('detail', one['reason'])}" for one in faults)
    return Preview(
        columns,
        Counter(_kind(row) for row in rows if "reason" not in row.place),
        Counter(fault["reason"] for fault in faults),
        shown_columns(list(notes.unused)),
        next(located, None),
        label_lists,
    )


def _shapes(file: Path, scratch: Path) -> list[list[str]]:
    """The names of each row's fields."""
    rows = islice(read_rows(file, Hints(_fits, warn=lambda _: None), scratch), _ROWS_LOOKED_AT)
    return [list(row.fields) for row in rows if isinstance(row.fields, dict)]


def _fits(names: Collection[str]) -> bool:
    return is_recognised(set(map(plain_name, names)), benchmark=False)


def _kind(row: Row) -> str:
    content = row.content or {}
    return PAIR if "rejected" in content else "chat" if "messages" in content else "plain text"
