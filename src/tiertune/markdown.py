"""Text from a config, written so that Markdown shows it and does not act on it."""

import re

from tiertune.terminal import printable

# An underscore inside a word is no emphasis, and `#` counts only at the end of a heading.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|#(?=#*$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def text(value: object) -> str:
    """For a heading, a table's cell or the middle of a line."""
    return _MARKUP.sub(r"\\\g<0>", _one_line(value).translate(_ENTITIES))


def code(value: object) -> str:
    """A code span, where nothing in the value could end it or be taken for a tag."""
    line = _one_line(value)
    return text(line) if set(line) & set("`<") else f"`{line}`"


def _one_line(value: object) -> str:
    return printable(" ".join(str(value).split()))
