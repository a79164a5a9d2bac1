"""Turns a request to stop Snakemake into a SIGTERM for each job, and a second Ctrl-C into a kill."""

import logging
import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

log = logging.getLogger(__name__)

IGNORING_THE_TERMINAL = ("sh", "-c", 'trap "" INT HUP; exec "$@"', "sh")
"""A prefix for a job's command. The terminal signals every process, and Snakemake alone is to answer."""

_POLL_SECONDS = 0.1


def stop_signals() -> list[signal.Signals]:
    """Those that `nohup` or a shell's `&` has not turned off."""
    terminal = (signal.SIGINT, signal.SIGHUP)
    return [signal.SIGTERM, *(number for number in terminal if signal.getsignal(number) != signal.SIG_IGN)]


def forward_stops(mark: str, *, on_cluster: bool) -> None:
    """On SIGTERM Snakemake only waits for its jobs, and a machine that is being reclaimed does not.

    Call this once Snakemake has set its own handler, which stops it from starting more. On a cluster
    Ctrl-C is left to Snakemake, which cancels the jobs. Each stage has `mark` among its arguments.
    """
    handler = signal.getsignal(signal.SIGTERM)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return
    # Python runs a handler in the main thread, which sleeps on until a job ends if the kernel gave the
    # signal to another. The wake-up pipe is written to at once, whichever thread it was.
    received, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    numbers = [signal.SIGTERM] if on_cluster else stop_signals()
    for number in numbers:
        signal.signal(number, lambda *_: None)
    stop_scheduling = partial(handler, signal.SIGTERM, None)
    threading.Thread(target=_forward, args=[received, numbers, stop_scheduling, mark], daemon=True).start()


def _forward(
    received: int, numbers: list[signal.Signals], stop_scheduling: Callable[[], object], mark: str
) -> None:
    """Keeps watch until the process ends, since a job that was already scheduled may not have begun yet."""

    def read() -> list[int]:
        return [number for number in os.read(received, 64) if number in numbers]

    while not (requests := read()):
        pass
    stop_scheduling()
    told: set[psutil.Process] = set()
    announced = False
    while True:
        # The SIGTERM of a `tiertune` command that got the same Ctrl-C may have come first.
        if signal.SIGINT in requests and not announced:
            announced = True
            log.warning("\nStopping. A tier in training saves its step first; Ctrl-C again stops at once.")
        at_once = requests.count(signal.SIGINT) > 1
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if at_once:
                    process.kill()
                # In a terminal Apptainer passes no signal on, so the stage inside is told as well.
                elif process not in told and (process.ppid() == os.getpid() or mark in process.cmdline()):
                    told.add(process)
                    process.terminate()
        if select.select([received], [], [], _POLL_SECONDS)[0]:
            requests += read()
