"""What a user typed to name some rows: a row's id, a `group_by` value, or a piece of text."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tiertune.errors import UserError
from tiertune.identity import folded, group_digest, key

Match = Literal["id", "group", "text", "part of a word", "copy", "file only", "generated"]

_SHORTEST_ID = 8
_EXCERPT = 100
_WORD_CHARACTER = "[0-9a-z]"
"""Scripts without spaces have no edges of words to find."""


@dataclass(frozen=True)
class Query:
    typed: str

    def __post_init__(self) -> None:
        if not self.needle:
            raise UserError("Give the id of a record, its `group_by` value, or a piece of its text.")

    @cached_property
    def needle(self) -> str:
        return folded(self.typed)

    @cached_property
    def group(self) -> str | None:
        return group_digest(self.typed)

    @property
    def is_common(self) -> bool:
        """Patient 1042 is not in every row that gives a dose of 1042."""
        return len(self.needle.encode(errors="replace")) < 4 or bool(re.fullmatch(r"[\d.]{,5}", self.needle))

    def keys(self) -> list[str]:
        """What a later row has if the query names it whole."""
        return [key("id", self.needle), key("group", self.group or ""), key("cell", self.needle)]

    def match(self, row_id: str | None, group: str | None, text: str) -> Match | None:
        """`text` is folded."""
        if group == self.group:
            return "group"
        if row_id and len(self.needle) >= _SHORTEST_ID and row_id.startswith(self.needle):
            return "id"
        if self.needle not in text:
            return None
        return "text" if self.is_in(text) else "part of a word"

    def is_in(self, text: str) -> bool:
        """As whole words: P0007 is not in P00071."""
        return self._whole.search(text) is not None

    def excerpt(self, text: str) -> str:
        start = max(folded(text).find(self.needle) - _EXCERPT // 4, 0)
        return " ".join(text.split())[start : start + _EXCERPT]

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        first, last = (bool(re.fullmatch(_WORD_CHARACTER, self.needle[at])) for at in (0, -1))
        # In JSON, a word may follow the letter of an escape.
        before, after = rf"(?:(?<!{_WORD_CHARACTER})|(?<=\\[nrt]))", f"(?!{_WORD_CHARACTER})"
        return re.compile(before * first + re.escape(self.needle) + after * last)
