"""Which fields of a row were taken for the corpus, so that the others can be named."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from tiertune.data.fields import is_blank, is_empty, key_of, plain_name, structure
from tiertune.data.reasons import Rejected
from tiertune.files import Json


class Fields:
    """The fields of a row, or of an object inside one, by their plain names."""

    __slots__ = ("_given", "_inner", "_path", "_taken", "keys")

    def __init__(self, given: Json, path: str = "", hidden: Collection[str] = ()) -> None:
        self._given, self._path = given, path
        self.keys = {plain_name(key): key for key in given}
        """Each plain name's spelling in the row."""
        for name in hidden:
            self.keys.pop(name, None)
        self._taken: set[str] = set()
        self._inner: list[Fields] = []

    def peek(self, name: str) -> Any:
        return self._given[self.keys[name]] if name in self.keys else None

    def filled(self) -> set[str]:
        return {name for name, key in self.keys.items() if not is_blank(self._given[key])}

    def first(self, names: Iterable[str]) -> str | None:
        """The first of these that holds something."""
        for name in names:
            if name in self.keys and not is_empty(self.peek(name)):
                return name
        return None

    def take(self, *names: str) -> Any:
        """The first of these that is not null."""
        for name in names:
            if (key := self.keys.get(name)) is not None:
                self._taken.add(key)
                if (value := self._given[key]) is not None:
                    return value
        return None

    def take_paths(self, paths: Iterable[str]) -> None:
        """As a template spells them."""
        self._taken.update(paths)

    def inner(self, name: str, given: Json) -> "Fields":
        """An object that was found in the field `name`."""
        self._inner.append(Fields(given, self.path_of(name)))
        return self._inner[-1]

    def path_of(self, name: str) -> str:
        return _joined(self._path, self.keys.get(name, name))

    def unused(self) -> Json:
        """What holds something and was not taken, by paths such as `messages.name`."""
        found: Json = {}
        if not self._taken.issuperset(self._given):
            left = {key: value for key, value in self._given.items() if key not in self._taken}
            found.update(_unread_members(left, self._taken.difference(self._given), self._path))
        for inner in self._inner:
            found |= inner.unused()
        return found


def is_listed(path: str, plain_paths: Collection[str]) -> bool:
    """Whether a path is one of these, or lies inside one."""
    path = f"{plain_name(path)}."
    return any(path.startswith(f"{listed}.") for listed in plain_paths)


def _unread(value: Any, paths: Collection[str], place: str) -> Iterator[tuple[str, Any]]:
    """The parts of `value` that `look_up` reaches by none of `paths`."""
    if "" in paths:
        return
    if paths and isinstance(value, str):
        with suppress(Rejected):
            value = structure(value)
    if isinstance(value, dict) and paths:
        yield from _unread_members(value, paths, place)
    elif isinstance(value, list) and paths:
        steps = [path.partition(".") for path in paths]
        indexed = [(int(name), rest) for name, _, rest in steps if re.fullmatch(r"-?\d+", name)]
        of_each = ["".join(step) for step in steps if not re.fullmatch(r"-?\d+", step[0])]
        for at, item in enumerate(value):
            of_this = [rest for index, rest in indexed if index in (at, at - len(value))]
            yield from _unread(item, of_each + of_this, f"{place}.{at}" if indexed else place)
    elif not is_empty(value):
        yield place, value


def _unread_members(members: Json, paths: Collection[str], place: str) -> Iterator[tuple[str, Any]]:
    rests: dict[str | None, list[str]] = {}
    for path in paths:
        name, _, rest = (path, "", "") if key_of(members, path) is not None else path.partition(".")
        rests.setdefault(key_of(members, name), []).append(rest)
    for key, item in members.items():
        if key in rests:
            yield from _unread(item, rests[key], _joined(place, key))
        elif not is_empty(item):
            yield _joined(place, key), item


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
