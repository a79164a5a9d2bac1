"""Lines that stay, above one that is drawn again and again where the stream is a terminal."""

import os
from contextlib import suppress
from typing import TextIO

import typer

from tiertune.terminal import printable

_ERASE_LINE = "\r\x1b[K"
_BAR_WIDTHS = (5, 24)


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._drawn = stream, ""
        self.is_live = stream.isatty() and os.environ.get("TERM") != "dumb"

    def write(self, text: str, style: str | None = None) -> None:
        self.draw("")
        text = printable(text)
        coloured = style and self.is_live and not os.environ.get("NO_COLOR")
        self._put((typer.style(text, fg=style) if coloured else text) + "\n")

    def draw(self, text: str, share: float | None = None) -> None:
        """The cursor is left at the line's start, so that whatever else prints is not put behind a bar."""
        if not self.is_live:
            return
        room, bar = self._columns() - 3, ""
        if share is not None:
            width = min(max(room - len(text) - 1, _BAR_WIDTHS[0]), _BAR_WIDTHS[1])
            bar = ("#" * round(min(share, 1) * width)).ljust(width, "-") + " "
        line = text and "  " + (bar + printable(text))[:room]
        if line != self._drawn:
            self._drawn = line
            self._put(f"{_ERASE_LINE}{line}\r")

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _put(self, text: str) -> None:
        with suppress(OSError, ValueError):  # A closed terminal or pipe must not stop a run from saving.
            self._stream.write(text)
            self._stream.flush()
