"""Addresses as records and messages may hold them."""

import re
from collections.abc import Callable

MALFORMED_ADDRESS = "the address is malformed. In a password, write / # ? [ as %2F %23 %3F %5B"

_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[^/?#@:\[\]]+)(?::\d+)?(?=[/?#]|$)"
# People type a password's `/`, `#` or `@` unescaped, so it ends at the first `@` that a host follows.
_AFTER_THE_SCHEME = re.compile(rf"(?P<user>.*?@)??(?P<place>{_HOST}[^?#]*)", re.DOTALL)
_IN_TEXT = re.compile(r"://\S*[^\s.,:;'\")\]}>]")
_KEY_IN_QUERY = re.compile(r"[?#&][\w.-]{0,40}(sig|signature|token|key|secret|password|auth)=", re.IGNORECASE)


def without_secrets(url: str) -> str:
    """Leaves out the user, the password, the query and the fragment, since any of them can be a key."""
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    found = _AFTER_THE_SCHEME.match(rest)
    return scheme + separator + (found["place"] if found else re.split("[:?#]", rest)[0])


def plainly_holds_secret(url: str) -> bool:
    """For a link in prose, whose query may just as well name a page."""
    found = _AFTER_THE_SCHEME.match(url.partition("://")[2])
    return bool((found and found["user"]) or _KEY_IN_QUERY.search(url))


def scrubbed(text: str, only: Callable[[str], bool] = lambda _: True) -> str:
    """The text with its addresses, or `only` some of them, cut as `without_secrets` cuts one."""
    return _IN_TEXT.sub(lambda url: without_secrets(url[0]) if only(url[0]) else url[0], text)
