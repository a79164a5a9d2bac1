"""Work on a pool of threads or processes, with results in the order of their items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_pool(
    work: Callable[[Item], Result], items: Iterable[Item], pool: Executor, size: int
) -> Iterator[Result]:
    """Unlike `pool.map`, it lets few items and finished results wait in memory."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(work, item))
        if len(waiting) > size + 1:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
