"""How far an evaluation is. Each line stands alone, since a piped run shows only some."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 15


def progress(model: str, what: str, total: int) -> Callable[[int], None]:
    done, started = 0, time.monotonic()
    reported = started

    def advance(count: int) -> None:
        nonlocal done, reported
        done, now = done + count, time.monotonic()
        if done == total or now - reported >= _SECONDS_BETWEEN_REPORTS:
            log.info("%s model: %d of %d %s in %.0f s", model, done, total, what, now - started)
            reported = now

    return advance
