"""When a request that failed is made again, and after how long."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception

from tiertune.urls import MALFORMED_ADDRESS, scrubbed

log = logging.getLogger(__name__)

Result = TypeVar("Result")

TRIES = 6
LONGEST_WAIT_SECONDS = 600

_BROKEN = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError)


def retried(what: str, request: Callable[[], Result], progress: Callable[[], int] = lambda: 0) -> Result:
    """Raises the last error after `TRIES` failures in a row that took `progress` no further."""
    failures, furthest = 0, progress()

    def wait(state: RetryCallState) -> float:
        nonlocal failures, furthest
        failures = 1 if progress() > furthest else failures + 1
        furthest = max(furthest, progress())
        return max(_asked_wait(_error(state)), 2 ** (failures - 2))

    def stop(state: RetryCallState) -> bool:
        return failures >= TRIES or state.upcoming_sleep > LONGEST_WAIT_SECONDS

    def tell(state: RetryCallState) -> None:
        log.warning("%s: %s. Trying again in %.1f s.", what, cause(_error(state)), state.upcoming_sleep)

    retrying = Retrying(
        retry=retry_if_exception(_may_pass), wait=wait, stop=stop, before_sleep=tell, reraise=True
    )
    return retrying(request)


def cause(error: BaseException) -> str:
    """In a few words and without the address, which may hold a secret."""
    if (response := _response(error)) is not None:
        asked = f" and asked for a wait of {seconds:.0f} s" if (seconds := _asked_wait(error)) else ""
        return f"the server answered {response.status_code} {response.reason_phrase}{asked}"
    for link in _chain(error):
        if isinstance(link, httpx.InvalidURL):  # Its message quotes a part, which may be the password's.
            return MALFORMED_ADDRESS
        if isinstance(link, httpx.RemoteProtocolError | httpx.ReadError):
            return f"the download was cut off ({link})"
        if isinstance(link, httpx.HTTPError):
            return str(link) or type(link).__name__
    return " ".join(scrubbed(str(error)).split())[:200].rstrip(".") or type(error).__name__


def _may_pass(error: BaseException) -> bool:
    if any("CERTIFICATE_VERIFY_FAILED" in str(link) for link in _chain(error)):
        return False
    if (response := _response(error)) is not None:
        return response.status_code in (408, 429) or response.is_server_error
    # `datasets` raises Python's own. The Hub client's subclass of it means that it was told to stay offline.
    return type(error) is ConnectionError or any(isinstance(link, _BROKEN) for link in _chain(error))


def _asked_wait(error: BaseException) -> float:
    response = _response(error)
    return asked_seconds(response.headers.get("Retry-After", "") if response is not None else "")


def asked_seconds(asked: str) -> float:
    """Retry-After holds seconds or a date."""
    with suppress(OverflowError, ValueError):
        date = parsedate_tz(asked)
        return max(0.0, mktime_tz(date) - time.time() if date else float(asked))
    return 0.0


def _response(error: BaseException) -> httpx.Response | None:
    responses = (getattr(link, "response", None) for link in _chain(error))
    return next((response for response in responses if isinstance(response, httpx.Response)), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The Hub's libraries wrap a network's error in their own."""
    while error is not None:
        yield error
        error = error.__cause__


def _error(state: RetryCallState) -> BaseException:
    error = state.outcome and state.outcome.exception()
    assert error
    return error
