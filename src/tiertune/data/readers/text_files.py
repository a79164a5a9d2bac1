"""Delimited tables and plain text."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

from tiertune.data.limits import MAX_ROW_BYTES, ROW_LIMIT, Unreadable
from tiertune.data.readers.decoding import lines
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.readers.tables import Cells, fitting_header, table_rows
from tiertune.data.rendered import is_rendered

PROSE = ("", ".txt", ".text", ".md")


def text_rows(file: TextIO, hints: Hints, suffix: str) -> Iterator[RawRow]:
    from clevercsv import Sniffer

    texts = list(islice((line[:4000].replace("\0", "") for _, line in lines(file) if line.strip()), 30))
    # A line at a time: on a whole sample, the commas in long cells outvote the separator.
    votes = Counter(getattr(Sniffer().sniff(text[:500].strip(), ",\t;|"), "delimiter", "") for text in texts)
    tables = {sign: list(enumerate(csv.reader(texts, delimiter=sign))) for sign in (",", *votes) if sign}
    headers = {s: rows[n][1] for s, rows in tables.items() if (n := fitting_header(rows, hints)) is not None}
    delimiter = max(headers, key=lambda sign: len(headers[sign]), default=max(tables, key=votes.__getitem__))
    header = headers.get(delimiter, [])
    # Prose has commas too, and may hold the word `text` between two of them.
    is_named = hints.columns or (len(header) > 1 and all(len(name.split()) < 5 for name in header))
    is_table = is_named or (len(texts) > 1 and len(tabs := {t.count("\t") for t in texts}) == 1 and any(tabs))
    if (suffix in PROSE and not is_table) or (hints.row_per and suffix not in (".csv", ".tsv")):
        return _plain_rows(file, hints)
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": padded}
    try:
        deque(_cells(file, hints, 0, **dialect) if delimiter == "\t" else (), maxlen=0)
    except Unreadable:
        dialect["quoting"] = csv.QUOTE_NONE  # Many programs write TSV in which a quote is only text.
        hints.warn("its quotes do not pair up, so they were read as text.")
    return table_rows(_cells(file, hints, len(hints.columns or header), **dialect), hints)


def _cells(file: TextIO, hints: Hints, width: int, **dialect: Any) -> Iterator[Cells]:
    csv.field_size_limit(MAX_ROW_BYTES)
    reader, line = csv.reader((text for _, text in lines(file)), strict=True, **dialect), 1
    # In prose, a space follows a comma.
    sign = re.compile(re.escape(dialect["delimiter"]) + ("" if dialect["skipinitialspace"] else "(?! )"))
    try:
        for cells in reader:
            inside = dialect["delimiter"].join(cells).split("\n") if reader.line_num > line else []
            like_rows = [len(sign.findall(text)) == width - 1 > 0 for text in inside if text]
            if any(like_rows[1:]) and sum(like_rows) > 0.7 * len(like_rows):
                more = f"what look like {len(like_rows) - 1} more rows"
                hints.warn(f'the cell on line {line} holds {more}. If a quote is stray, write it as "".')
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f"is over the limit ({ROW_LIMIT})" if "limit" in str(error) else "is not closed properly"
        raise Unreadable(f'a quoted cell {problem}. Inside quotes, write " as "".', line) from None


def _plain_rows(file: TextIO, hints: Hints) -> Iterator[RawRow]:
    """A rendered chat has blank lines inside its turns, and stays whole."""
    start, parts, size, opening = file.seek(0), list[str](), 0, file.read(2**20).strip()
    per = hints.row_per or ("file" if is_rendered(opening) else "paragraph")
    gapless = not re.search(r"\n[ \t]*\n", opening)
    for number, line in chain(lines(file), [(0, "")]):
        if parts and (per == "line" or not number or (per == "paragraph" and not line.strip())):
            if not hints.row_per and per == "paragraph" and len(parts) >= (5 if gapless else 25):
                problem = f"{len(parts)} lines from line {start} on have no blank lines between them"
                if gapless and sum(p.rstrip()[-1] in ".?!。" for p in parts) >= max(20, 0.9 * len(parts)):
                    raise Unreadable(f"{problem}. Set `row_per` to line, or to file if they are one text.")
                hints.warn(f"{problem}, so they are one row. Set `row_per` to line, paragraph or file.")
            yield RawRow(start, {"text": "".join(parts).removesuffix("\n")})
            parts, size = [], 0
        if line.strip() or per == "file":
            start = start if parts else number
            parts.append(line)
            if (size := size + len(line)) > MAX_ROW_BYTES:
                raise Unreadable(f"{ROW_LIMIT}. Put blank lines between the texts, or set `row_per`.", start)
