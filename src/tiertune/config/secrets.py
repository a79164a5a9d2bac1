"""A config, as plain values, split into what may be written down and the secrets of its addresses."""

from collections.abc import Callable
from typing import Any

from tiertune.files import Json
from tiertune.urls import plainly_holds_secret, scrubbed, without_secrets

_ADDRESS = "url"
_TEMPLATES = ("prompt", "response", "reasoning", "text", "system", "rubric")
"""Rows are made of these, so they are data and stay as typed."""


def split_secrets(config: Json) -> tuple[Json, dict[str, str]]:
    """The config without secrets, and the whole text of each setting that had one, by its dotted key."""
    secrets = {}

    def cut(key: str, text: str) -> str:
        if _name(key) in _TEMPLATES:
            return text
        rest = without_secrets(text) if is_address(key) else scrubbed(text, only=plainly_holds_secret)
        if rest != text:
            secrets[key] = text
        return rest

    return _rewritten(config, cut), secrets


def with_addresses(config: Json, whole: Callable[[str], str | None]) -> Json:
    """Puts back the addresses that are downloaded from. `whole` looks one up by its dotted key."""
    restored: Json = _rewritten(config, lambda key, text: (is_address(key) and whole(key)) or text)
    return restored


def is_address(key: str) -> bool:
    return _name(key) == _ADDRESS


def _name(key: str) -> str:
    return key.rpartition(".")[2]


def _rewritten(value: Any, rewrite: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _rewritten(item, rewrite, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_rewritten(item, rewrite, f"{key}.{index}") for index, item in enumerate(value)]
    return rewrite(key, value) if isinstance(value, str) else value
