"""Text from data, files and servers, made safe to show: a terminal would obey its control characters."""

import re

# C0 but for tab and newline, C1, the overrides of text direction, and the bytes of a name that is not UTF-8.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Each control character is spelt out, as in `\\x1b`."""
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_line(text: str) -> str:
    """For a line of a report, where a line break in a name could pass for a line of ours."""
    return printable(text).replace("\n", r"\n")
