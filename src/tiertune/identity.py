"""What a row is known by, so that `trace` finds it and `forget` keeps it out however it is read next."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RawRecord:
    """A row of a source's file as today's config reads it. `text` and `cells` are folded."""

    source: str
    file: str
    line: int
    id: str | None
    group: str | None
    text: str
    cells: list[str]
    """Every value, in unused columns too."""
    images: Sequence[str] = ()
    """By their names in a corpus."""
    image_files: Sequence[str] = ()

    def keys(self) -> Iterator[str]:
        if self.id:
            yield key("id", self.id)
        if self.group:
            yield key("group", self.group)
        yield self.whole
        yield from (key("cell", cell) for cell in self.cells)

    @property
    def whole(self) -> str:
        """The same under any template, file format, and names and order of the columns."""
        return key("cells", "\0".join(sorted(self.cells)))


def key(kind: str, value: str) -> str:
    return f"{kind}:{value}"


def group_digest(value: str) -> str | None:
    """A digest, since a group is often a patient's number."""
    # A spreadsheet or a data frame turns patient 007 into 7 or 7.0.
    value = re.sub(r"^0*(0|[^\D0]\d*)(?:\.0)?$", r"\1", " ".join(value.casefold().split()))
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()[:16] if value else None


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def values_in(value: object) -> Iterator[str]:
    """The texts and numbers at any depth, but for the roles of turns."""
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name != "role"]
    if isinstance(value, list):
        for item in value:
            yield from values_in(item)
    elif value is not None and not isinstance(value, bool | bytes):
        yield str(value)


def text_of(parts: Iterable[object]) -> str:
    return "\n".join(values_in(list(parts)))
