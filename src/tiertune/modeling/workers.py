"""CPU parallelism whose results do not depend on the number of threads."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from tiertune.modeling.architecture import Model, stretches_positions
from tiertune.pools import Item, Result, on_pool

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MIB = 2**20


def in_order(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Each item is computed on one thread from start to end."""
    return on_pool(work, items, _pool(workers), workers)


def safe_workers(model: Model, longest: int, threads: int) -> int:
    """How many of the threads may use the model at once, on examples of up to `longest` tokens."""
    return 1 if stretches_positions(model, longest) else threads


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    _keep_freed_memory()
    return ThreadPoolExecutor(workers, initializer=_start_worker)


def _start_worker() -> None:
    torch.set_num_threads(1)
    # Probabilities too small to count become denormal numbers, on which many CPUs are very slow.
    torch.set_flush_denormal(True)


def _keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next one faults its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 2047 * _MIB)
        mallopt(_M_TOP_PAD, 64 * _MIB)
