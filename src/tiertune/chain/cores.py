"""Spreads batches over the machine's cores. The results are the same on any number of them."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

from tiertune.chain.environment import usable_cores
from tiertune.errors import UserError
from tiertune.pools import Item, Result, on_pool

# Fewer are done before a process has started.
_LEAST_BATCHES = 40
# More wait for the process that takes their results.
_MOST_PROCESSES = 8


def on_cores(work: Callable[[Item], Result], batches: Sequence[Item]) -> Iterator[Result]:
    processes = min(usable_cores(), _MOST_PROCESSES)
    if processes == 1 or len(batches) < _LEAST_BATCHES:
        yield from map(work, batches)
        return
    try:
        yield from on_pool(work, batches, _pool(processes), processes)
    except BrokenProcessPool:
        raise UserError(
            "A worker process was killed, perhaps for lack of memory. Run the same command again."
        ) from None


@cache
def _pool(processes: int) -> ProcessPoolExecutor:
    """Spawned, since a forked process would hold the locks of its parent's job."""
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _follow_parent)


def _follow_parent() -> None:
    """A parent that is killed cannot tell its workers to stop."""

    def exit_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_it, daemon=True).start()
