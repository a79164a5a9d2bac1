"""Signals that ask a run to save its step and stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """A cloud instance gets SIGTERM shortly before it is reclaimed."""
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        asked = True
        ask_to_stop()

    previous = signal.signal(signal.SIGTERM, ask)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN if asked else previous)
