"""Rows of cells, from a text file or a sheet, to rows of named fields."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import multimode

from tiertune.data.fields import plain_name
from tiertune.data.limits import Unreadable
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.reasons import Reason, Rejected

Cells = tuple[int, list[str]]  # A row, after the line that it starts on.
_VALUE = re.compile(r"(?s)[-\d.,/:]+|.*[.?!]")


def sample(rows: Iterator[Cells]) -> list[Cells]:
    return list(islice(filter(_width, rows), 30))


def fitting_header(rows: Sequence[Cells], hints: Hints) -> int | None:
    """The row that names usable fields. A lone cell such as `text` counts only where a header is expected."""
    for index, (_, cells) in enumerate(rows):
        if hints.fits(cells) and (index == _first_full(rows) or not any(hints.fits([c]) for c in cells)):
            return index
    return 0 if rows and hints.fits(rows[0][1]) else None


def table_rows(rows: Iterator[Cells], hints: Hints) -> Iterator[RawRow]:
    first = sample(rows)
    start, header = (-1, list(hints.columns or ())) if hints.columns or not first else _header(first, hints)
    names = [name.strip() for name in header]
    last_named = max((index for index, name in enumerate(names) if name), default=0)
    for line, cells in filter(_width, chain(first[start + 1 :], rows)):
        if any(cell.strip() for cell in cells[last_named + 1 :]):
            detail = "a cell may hold the separator without quotes, or a column lacks its name"
            yield RawRow(line, Rejected(Reason.RAGGED, detail), " ".join(cells))
        elif [cell.strip("\ufeff") for cell in cells] == header:
            yield RawRow(line, Rejected(Reason.REPEATED_HEADER), " ".join(cells))
        else:
            named = enumerate(zip(names, cells + [""] * len(names), strict=False), 1)
            yield RawRow(line, {name or f"column {n}": cell for n, (name, cell) in named if name or cell})


def _header(rows: Sequence[Cells], hints: Hints) -> tuple[int, list[str]]:
    fitting = fitting_header(rows, hints)
    line, names = rows[start := _likely_header(rows) if fitting is None else fitting]
    pairs = zip(names, rows[start + 1][1] if rows[start + 1 :] else (), strict=False)
    if fitting is None and any(a == b != "" or all(map(_VALUE.fullmatch, (a, b))) for a, b in pairs):
        problem = f"it seems to have no header. Name its {len(names)} columns in order with `columns: [...]`"
        raise Unreadable(f"{problem}, or add a header row.", line)
    counts = Counter(filter(None, map(plain_name, names)))
    if fitting is not None and (twice := [name for name in names if counts[plain_name(name)] > 1]):
        raise Unreadable(f"two columns are named '{twice[0].strip()}'. Rename one.", line)
    if start:
        hints.warn(f"the header is on line {line}. What is above it was taken for a title.")
    return start, names


def _likely_header(rows: Sequence[Cells]) -> int:
    """A header may lack one name, as that of pandas' index. A title has a cell or two."""
    start = _first_full(rows)
    return start - 1 if start and _width(rows[start - 1]) >= max(2, _width(rows[start]) - 1) else start


def _first_full(rows: Sequence[Cells]) -> int:
    return next(n for n, row in enumerate(rows) if _width(row) >= max(multimode(map(_width, rows))))


def _width(row: Cells) -> int:
    return sum(1 for cell in row[1] if cell and not cell.isspace())
