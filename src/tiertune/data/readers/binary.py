"""Parquet, Arrow and XLSX. Their libraries are imported only for a file that needs them."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiertune.data.class_labels import class_names, labelled
from tiertune.data.limits import Unreadable, check_expansion, copied_size
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.readers.tables import Cells, fitting_header, sample, table_rows


def columnar_rows(path: Path, start: bytes) -> Iterator[RawRow]:
    number, expanded = 0, 0
    try:
        for batch in _batches(path, start):
            check_expansion(expanded := expanded + sum(map(copied_size, batch.columns)), path)
            names = class_names(batch.schema.metadata)
            for index in range(0, len(batch), 256):
                for row in batch.slice(index, 256).to_pylist(maps_as_pydicts="strict"):
                    yield RawRow(number := number + 1, dict.fromkeys(row) | labelled(_filled(row), names))
    except (pa.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise Unreadable(f"it is cut off or has an impossible value ({str(error).strip():.200}).") from None


def _batches(path: Path, start: bytes) -> Iterator[Any]:
    """A compressed Arrow batch, and eight delta-encoded rows, are expanded before they can be measured."""
    import pyarrow.parquet as pq

    with path.open("rb") as stored:
        if start.startswith(b"ARROW1"):
            yield from map((file := pa.ipc.open_file(stored)).get_batch, range(file.num_record_batches))
        elif not start.startswith(b"PAR1"):
            yield from pa.ipc.open_stream(stored)
        else:
            leaves = range((about := pq.read_metadata(stored)).num_columns)
            chunks = [about.row_group(n).column(k) for n in range(about.num_row_groups) for k in leaves]
            check_expansion(sum(each.total_uncompressed_size + 8 * each.num_values for each in chunks), path)
            # That counts a repeated text once. Kept in a dictionary, it is measured before it is copied.
            delta = any(re.search(r"DELTA\w*_BYTE_ARRAY", str(each.encodings)) for each in chunks)
            file = pq.ParquetFile(stored, read_dictionary=None if delta else leaves, buffer_size=2**20)
            yield from file.iter_batches(8 if delta else 256)


def _filled(value: Any) -> Any:
    """Arrow gives every object in a column the keys of all the others, and pandas marks a gap as NaN."""
    if isinstance(value, dict):
        return {str(key): _filled(item) for key, item in value.items() if item is not None}
    return list(map(_filled, value)) if isinstance(value, list) else None if value != value else value


def workbook_rows(path: Path, hints: Hints) -> Iterator[RawRow]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if "xl/workbook.xml" not in (archive := zipfile.ZipFile(file)).namelist():
                raise Unreadable("it is a ZIP archive, but no XLSX workbook. Unpack it, or save it as .xlsx.")
            check_expansion(sum(member.file_size for member in archive.infolist()), path)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            samples = {sheet.title: sample(_sheet_cells(sheet, path)) for sheet in book.worksheets}
            filled = [title for title, rows in samples.items() if rows]
            fitting = [title for title in filled if fitting_header(samples[title], hints) is not None]
            title, *others = [hints.table] if hints.table else fitting or filled or book.sheetnames[:1]
            if others or title not in samples:
                raise Unreadable(f"set `table` to one of its sheets: {', '.join(samples)}.")
            if not hints.table and len(filled) > 1:
                hints.warn(f"only the sheet '{title}' was read. Set `table` to read another.")
            yield from table_rows(_sheet_cells(book[title], path), hints)
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, SyntaxError, EOFError) as error:
        raise Unreadable(f"it is cut off or has an impossible value ({type(error).__name__}).") from None


def _sheet_cells(sheet: Any, path: Path) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
    expanded = 0  # A workbook stores a repeated text once, and an empty cell not at all.
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_expansion(expanded := expanded + sum(len(str(cell.value)) + 32 for cell in row), path)
        yield number, [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> str:
    """What was typed: a sheet stores 007 as 7, 2.50 as 2.5 and 15% as 0.15, each with a format."""
    if isinstance(value := "" if cell.value is None or cell.data_type == "e" else cell.value, str):
        return re.sub(r"(?:_x000D_|\r)\n?", "\n", value)
    if type(value) not in (int, float):  # True, false, or a date, which has no time if that is midnight.
        return str(value).upper() if isinstance(value, bool) else str(value).removesuffix(" 00:00:00")
    number = Decimal(f"{value:.15g}")
    if not (shown := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        return f"{number:f}"
    number = (number * 100 if shown[3] else number).normalize()
    whole, _, decimals = f"{number:f}".partition(".")
    decimals = decimals.ljust(len(shown[2] or ""), "0")  # Padded, never rounded.
    return f"{whole.zfill(len(shown[1]))}{'.' if decimals else ''}{decimals}{shown[3]}"
