"""A column that says whether a row's answer is good, as in thumbs-up and KTO data."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from tiertune.data.fields import as_text, is_blank, plain_name
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.usage import Fields
from tiertune.files import Json

_GOOD_IF_TRUE = (
    *("label", "ktotag", "ktolabel", "thumbs", "thumbsup", "feedback", "rating", "vote"),
    *("correct", "iscorrect", "good", "isgood", "desirable", "chosen"),
)
_BAD_IF_TRUE = ("rejected", "thumbsdown", "bad", "isbad")
VERDICT_COLUMNS = frozenset((*_GOOD_IF_TRUE, *_BAD_IF_TRUE))
_PLAIN = {
    **dict.fromkeys(("true", "good", "up", "thumbsup", "👍", "correct", "desirable", "chosen", "like"), True),
    **dict.fromkeys(("false", "bad", "down", "thumbsdown", "👎", "incorrect", "wrong", "undesirable"), False),
    **dict.fromkeys(("rejected", "dislike"), False),
}
_TERSE = {
    **dict.fromkeys(("1", "+1", "1.0", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "-1", "-1.0", "no", "n"), False),
}


class Verdicts:
    """A 0 is a verdict only if its whole column holds verdicts: among 1, 2 and 3 it is a class."""

    def __init__(self, rows: Callable[[], Iterable[Fields]]) -> None:
        self._rows = rows
        self._holds_only_verdicts = cache(self._survey)

    def judge(self, unused: Json, answer: str, *, terse: bool) -> None:
        """Rejects a bad answer, and takes a verdict out of `unused`. Only with `terse` is 0 or `no` one."""
        for key in [key for key in unused if plain_name(key) in VERDICT_COLUMNS]:
            name, value = plain_name(key), unused[key]
            said = verdict(value, name, terse=terse)
            if said is None or (
                not isinstance(value, bool)
                and (as_text(value) == answer or not self._holds_only_verdicts(name))
            ):
                continue
            if said == (name in _BAD_IF_TRUE):
                raise Rejected(
                    Reason.MARKED_BAD,
                    f"by `{key}`. If that column does not judge the answer, list it under ignore_columns",
                )
            del unused[key]

    def _survey(self, name: str) -> bool:
        values = (row.peek(name) for row in self._rows())
        return all(is_blank(value) or verdict(value, name) is not None for value in values)


def verdict(value: Any, column: str, *, terse: bool = True) -> bool | None:
    text = as_text(value).strip().lower()
    if len(text) > 20:
        return None
    if text in ("positive", "negative") and column != "label":  # As a label, it is a sentiment or a result.
        return text == "positive"
    return _PLAIN.get(plain_name(text), _TERSE.get(text) if terse else None)
