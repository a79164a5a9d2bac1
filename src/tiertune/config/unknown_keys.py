"""Every key of a config that no section has. They are found before any value is checked, all in one go."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from tiertune.config.root import Config
from tiertune.config.section import Section
from tiertune.config.tier import Tier
from tiertune.config.yaml_files import shortened
from tiertune.files import Json
from tiertune.urls import scrubbed

_MOST_SHOWN = 50


def unknown_keys(given: Json) -> list[str]:
    """A line for each, with the key that was likely meant. A section's keys are listed at most once."""
    found, lines, listed = list(_within(Config, given, ())), [], set()
    for path, key, section in found[:_MOST_SHOWN]:
        key = scrubbed(key)[:100]
        line = shortened(f"{'.'.join(path)}: unknown key '{key}'.".removeprefix(": "))
        if nearest := get_close_matches(key.lower(), section.model_fields, n=1):
            line += f" Did you mean '{nearest[0]}'?"
        elif section not in listed:
            listed.add(section)
            line += f" The keys here are: {', '.join(sorted(section.model_fields))}."
        lines.append(line)
    return lines + [f"And {len(found) - len(lines)} more."] * (len(found) > len(lines))


def _within(
    kind: Any, given: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str, type[Section]]]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is dict and isinstance(given, dict):
        for name, item in given.items():
            yield from _within(arguments[1], item, (*path, str(name)))
    elif origin is list and isinstance(given, list):
        for index, item in enumerate(given):
            yield from _within(arguments[0], item, (*path, str(index)))
    elif origin not in (None, dict, list):
        for argument in arguments:
            yield from _within(argument, given, path)
    elif origin is None and isinstance(kind, type) and issubclass(kind, Section) and isinstance(given, dict):
        for key, item in given.items():
            if key not in kind.model_fields:
                yield path, str(key), kind
            else:
                inner = Tier if (kind, key) == (Tier, "sweep") else kind.model_fields[key].annotation
                yield from _within(inner, item, (*path, key))
