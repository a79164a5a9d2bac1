"""JSON Lines, and JSON documents of any size: an array, a wrapped array, or an object keyed by id."""

import re
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any, TextIO

from tiertune.data.fields import DECODER, as_text, json_problem, parse_json, plain_name
from tiertune.data.limits import MAX_ROW_BYTES, NESTING_LIMIT, ROW_LIMIT, Unreadable, check_nesting
from tiertune.data.readers.decoding import lines
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.reasons import Reason, Rejected

_PADDING = " \t\n\ufeff\x1a\x1e"
_GAP = re.compile(f"[{_PADDING},:]+")
_METADATA = re.compile("(?i)author|creator|licen[cs]e|citation|field|column|feature|categor|meta")


def json_rows(file: TextIO, hints: Hints) -> Iterator[RawRow]:
    starts = (line for _, line in lines(file, cut=True) if line.strip(_PADDING))
    first = [(line.strip(_PADDING), len(line) > MAX_ROW_BYTES) for line in islice(starts, 20)]
    whole = [line.startswith("{") and (line.endswith("}") or is_cut) for line, is_cut in first]
    by_line, number = len(whole) > 1 and (whole[0] or 2 * sum(whole) >= len(whole)), 0
    for line, item in lines(file, cut=True) if by_line else _document(file, hints, first[0][0][0]):
        number = max(line, number + 1)  # In a document on one line, rows are counted instead.
        try:
            if by_line and len(item) > MAX_ROW_BYTES:
                raise Rejected(Reason.TOO_LARGE, ROW_LIMIT)
            if by_line and not (item := item.strip(_PADDING)):
                continue
            check_nesting(item)
            if not isinstance(value := parse_json(item) if by_line else item, dict):
                raise Rejected(Reason.NOT_AN_OBJECT)
            yield RawRow(number, value)
        except Rejected as rejected:
            yield RawRow(number, rejected, "..." if rejected.reason is Reason.TOO_DEEP else as_text(item))


def _document(file: TextIO, hints: Hints, opening: str) -> Iterator[tuple[int, Any]]:
    """A first pass tells whether an object wraps the rows, is keyed by them, holds columns or is a row."""
    top = ((line, value) for _, line, value in _values(file, lambda keys, sign: not keys and sign == "["))
    if opening != "{" or hints.table:
        return _members(file, f"{hints.table}.") if opening == "{" else top
    starts: dict[str, str | None] = {}  # Each member's first key: "" for an array, None for a plain value.
    arrays: dict[str, int] = {}  # Of objects: 2 if one is a usable row, 1 if they may be meant as rows.
    roots = count()
    for keys, _, value in _values(file, lambda keys, _: len(keys) == 1 or not (len(keys) or next(roots))):
        if not keys:
            return top
        is_object = keys[1:] == [""] and isinstance(value, dict)
        is_turn = is_object and not {"role", "from", "human"}.isdisjoint(map(plain_name, value))
        starts.setdefault(keys[0], keys[1] if keys[1:] and not is_turn else None)
        if is_object and not is_turn:
            rank = 2 if hints.fits(value) else len(value) > 1 and not _METADATA.search(keys[0])
            arrays[keys[0]] = max(rank, arrays.get(keys[0], 0))
    if hints.fits(starts) and 2 not in arrays.values():
        are_columns = all(key == "" or re.search(r"\d", key or "") for key in starts.values())
        return _column_rows(next(top)[1]) if are_columns else top
    if len(tables := [key for key in arrays if arrays[key]] or list(arrays)) > 1:
        raise Unreadable(f"it holds several lists of rows: {', '.join(tables[:10])}. Name one with `table`.")
    if not tables:
        return _members(file, "") if 2 * sum(map(bool, starts.values())) >= len(starts) else top
    if sum(start is not None for start in starts.values()) > 1:
        hints.warn(f"of its lists and objects, only '{tables[0]}' was read. Set `table` to choose.")
    return _members(file, f"{tables[0]}.")


def _members(file: TextIO, table: str) -> Iterator[tuple[int, Any]]:
    """Of the container at `table`, a path that ends in a dot. Others are entered too: they may be large."""
    above, line = {table[:end] for end in range(len(table))}, 0
    for keys, at, value in _values(file, lambda keys, _: not keys or ".".join([*keys[:-1], ""]) in above):
        if keys and ".".join([*keys[:-1], ""]) == table:
            yield (line := at), {"_key": keys[-1]} | value if keys[-1] and isinstance(value, dict) else value
    if table and not line:
        raise Unreadable(f"it has no rows under '{table[:-1]}', which `table` names.")


def _column_rows(columns: dict[str, Any]) -> Iterator[tuple[int, Any]]:
    """An object of columns, as pandas writes by default."""
    cells = {name: dict(enumerate(c)) if isinstance(c, list) else c for name, c in columns.items()}
    for index in dict.fromkeys(index for column in cells.values() for index in column):
        yield 0, {name: column.get(index) for name, column in cells.items()}


def _values(file: TextIO, enter: Callable[[list[str], str], bool]) -> Iterator[tuple[list[str], int, Any]]:
    """The values in the containers that `enter` picks, each with its keys ("" in an array) and its line."""
    text, at, line, keys = "", file.seek(0), 1, list[str]()
    while True:
        if len(text) - at <= MAX_ROW_BYTES and (more := file.read(MAX_ROW_BYTES + 1)):
            text, at = text[at:] + more, 0
        sign, end = text[at : at + 1], at + 1
        if gap := _GAP.match(text, at):
            end = gap.end()
        elif sign in ("[", "{") and enter(keys, sign):
            keys = [*keys, ""]
        elif sign in ("]", "}") and keys:
            keys = keys[:-1]
        elif not sign and not keys:
            return
        else:
            try:  # The streaming parsers tell no line, refuse Python's NaN and respell 1e-05.
                value, end = DECODER.raw_decode(text, at)
            except RecursionError:
                raise Unreadable(f"{NESTING_LIMIT}, and this one is deeper.", line) from None
            except ValueError as error:
                problem, end = json_problem(error) if sign else "it is cut off", getattr(error, "pos", at)
                if (len(text) if "Unterminated" in problem else end + 32) - at > MAX_ROW_BYTES:
                    raise Unreadable(f"{ROW_LIMIT}, and this one is larger.", line) from None
                line += text.count("\n", at, end)
                raise Unreadable(f"invalid JSON ({problem}). Mend it or export it again.", line) from None
            if keys and (gap := _GAP.match(text, end)) and ":" in gap[0]:
                keys = [*keys[:-1], as_text(value)]
            else:
                yield keys, line, value
        line, at = line + text.count("\n", at, end), end
