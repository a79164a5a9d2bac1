"""Addresses as records and messages may hold them."""

from urllib.parse import urlsplit


def without_secrets(url: str) -> str:
    """Leaves out the user, the password, the query and the fragment, since any of them can be a key."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
