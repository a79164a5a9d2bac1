"""Parquet, Arrow and XLSX. Their libraries are imported only for a file that needs them."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiertune.data.limits import Unreadable, check_expansion, check_nesting
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.readers.tables import Cells, fitting_header, sample, table_rows
from tiertune.data.reasons import Rejected

_BATCH_ROWS = 256


def parquet_rows(path: Path, hints: Hints) -> Iterator[RawRow]:
    def batches() -> Iterator[Any]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_expansion(sum(group.total_byte_size for group in groups), path.stat().st_size)
            yield from file.iter_batches(_BATCH_ROWS)

    return _batch_rows(batches(), path, "Parquet")


def arrow_rows(path: Path, hints: Hints) -> Iterator[RawRow]:
    def batches() -> Iterator[Any]:
        with path.open("rb") as file:
            is_stream = file.read(6) != b"ARROW1"
            file.seek(0)
            if is_stream:
                yield from pa.ipc.open_stream(file)
            else:
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))

    return _batch_rows(batches(), path, "Arrow")


def _batch_rows(batches: Iterable[Any], path: Path, kind: str) -> Iterator[RawRow]:
    number, expanded, stored = 0, 0, path.stat().st_size
    try:
        for batch in batches:
            # Arrow states no sizes, and those that Parquet states count a repeated value once.
            check_expansion(expanded := expanded + batch.nbytes, stored)
            for start in range(0, len(batch), _BATCH_ROWS):
                for row in batch.slice(start, _BATCH_ROWS).to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    try:
                        check_nesting(row)
                        yield RawRow(number, {name: _without_nulls(value) for name, value in row.items()})
                    except Rejected as rejected:
                        yield RawRow(number, rejected, "...")
    except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
        raise Unreadable(f"the {kind} file is cut off or damaged ({error}). Copy it again.") from None


def _without_nulls(value: Any) -> Any:
    """Arrow gives every object in a column the keys of all the others, and pandas marks a gap as NaN."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return None if value != value else value


def workbook_rows(path: Path, hints: Hints) -> Iterator[RawRow]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise Unreadable("it is a ZIP archive, but no XLSX workbook. Unpack it, or save it as .xlsx.")
            check_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            yield from table_rows(_sheet_cells(_chosen_sheet(sheets, hints)), hints)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, EOFError) as error:
        raise Unreadable(
            f"the workbook is cut off or damaged ({type(error).__name__}). Save it again."
        ) from None


def _chosen_sheet(sheets: list[Any], hints: Hints) -> Any:
    samples = {sheet: rows for sheet in sheets if (rows := sample(_sheet_cells(sheet)))}
    if hints.table:
        chosen = [sheet for sheet in sheets if sheet.title == hints.table]
    else:
        fitting = [sheet for sheet, rows in samples.items() if fitting_header(rows, hints) is not None]
        chosen = fitting or list(samples) or sheets[:1]
    if len(chosen) != 1:
        raise Unreadable(f"set `table` to one of its sheets: {', '.join(sheet.title for sheet in sheets)}.")
    if not hints.table and len(samples) > 1:
        hints.warn(f"only the sheet '{chosen[0].title}' was read. Set `table` to read another.")
    return chosen[0]


def _sheet_cells(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> str:
    """What was typed: a sheet stores 007 as 7, 2.50 as 2.5 and 15% as 0.15, each with a format."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return re.sub(r"(?:_x000D_|\r)\n?", "\n", value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if not isinstance(value, int | float):
        return str(value)
    number = Decimal(f"{value:.15g}")
    if not (shown := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        return f"{number:f}"
    number = (number * 100 if shown[3] else number).normalize()
    whole, _, decimals = f"{number:f}".partition(".")
    decimals = decimals.ljust(len(shown[2] or ""), "0")  # Padded, never rounded.
    return f"{whole.zfill(len(shown[1]))}{'.' if decimals else ''}{decimals}{shown[3]}"
