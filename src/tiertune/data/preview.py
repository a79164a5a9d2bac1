"""A first look at a file, by the code that `ingest` will read it with."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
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
    kinds: Counter[str]
    rejected: Counter[Reason]
    unused: list[str]


def preview(path: Path, option: str) -> Preview:
    """`option` is what an error calls the path."""
    notes, files = Notes(), source_files(path, option)
    with TemporaryDirectory(prefix="tiertune-") as scratch:
        shapes = _shapes(next(iter(files.values())), Path(scratch))
        reader = SourceReader(Source(path=str(path)), option, files, Path(scratch), notes, benchmark=False)
        # Of a file without any columns, the reader says what is wrong.
        rows = next(reader.batches(eval_ids=())) if not shapes or any(map(_fits, shapes)) else []
    return Preview(
        shown_columns(list(dict.fromkeys(name for shape in shapes for name in shape))),
        Counter(_kind(row) for row in rows if "reason" not in row.place),
        Counter(row.place["reason"] for row in rows if "reason" in row.place),
        shown_columns(list(notes.unused)),
    )


def _shapes(file: Path, scratch: Path) -> list[list[str]]:
    """The names of each row's fields."""
    with suppress(Unreadable):
        rows = islice(read_rows(file, Hints(_fits, warn=lambda _: None), scratch), _ROWS_LOOKED_AT)
        return [list(row.fields) for row in rows if isinstance(row.fields, dict)]
    return []


def _fits(names: Collection[str]) -> bool:
    return is_recognised(set(map(plain_name, names)), benchmark=False)


def _kind(row: Row) -> str:
    content = row.content or {}
    return PAIR if "rejected" in content else "chat" if "messages" in content else "plain text"
