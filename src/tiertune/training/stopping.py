"""Signals that ask a run to save its step and stop."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tiertune.config.resources import TIME_LIMIT_SIGNAL


@contextmanager
def stop_requests(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """A reclaimed machine, a closed terminal, Ctrl-C and Slurm's warning all ask. A second Ctrl-C kills.

    A signal that the process was started to ignore stays ignored. That is what `nohup` means, and
    Snakemake's jobs are started so, since Snakemake answers the terminal for them.
    """
    numbers = [signal.SIGTERM]
    numbers += [each for each in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    if "SLURM_JOB_ID" in os.environ:
        numbers.append(TIME_LIMIT_SIGNAL)
    asked = False

    def ask(number: int, _: object) -> None:
        nonlocal asked
        asked = True
        if number == signal.SIGINT:
            # Not a Python handler, which would wait for the kernel that is running to return.
            signal.signal(number, signal.SIG_DFL)
        ask_to_stop()

    previous = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            once_asked = signal.SIG_DFL if number == signal.SIGINT else signal.SIG_IGN
            signal.signal(number, once_asked if asked else handler)
