"""The ids that a source's `eval_ids` lists."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tiertune.data.fields import as_text, parse_json
from tiertune.data.limits import Unreadable
from tiertune.data.readers.decoding import open_text
from tiertune.data.readers.raw import Hints
from tiertune.data.reasons import Rejected
from tiertune.errors import UserError


def read_eval_ids(paths: Iterable[Path], warn: Callable[[str], None]) -> set[str]:
    ids: set[str] = set()
    for path in paths:
        try:
            with open_text(path, Hints(bool, warn)) as file:
                text = file.read()
            listed = parse_json(text) if text.lstrip().startswith(("[", "{")) else text.splitlines()
        except (Unreadable, UnicodeError, Rejected):
            listed = []
        if not (found := {as_text(item).strip() for item in listed} - {""}):
            raise UserError(
                f"{path} must hold ids in UTF-8: a JSON list, an object keyed by them, or one a line."
            )
        ids |= found
    return ids
