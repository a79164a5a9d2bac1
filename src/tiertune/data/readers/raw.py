"""What every reader is given, and what it yields."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tiertune.data.reasons import Rejected
from tiertune.files import Json


class RawRow(NamedTuple):
    """`line` is where the row starts, or its number in a file without lines. `text` is a broken row's."""

    line: int
    fields: Json | Rejected
    text: str = ""


class Hints(NamedTuple):
    fits: Callable[[Collection[str]], bool]
    """Whether rows with these fields could be used."""
    warn: Callable[[str], None]
    encoding: str | None = None
    table: str | None = None
    columns: Sequence[str] | None = None
    row_per: str | None = None
