"""Limits that a YAML file is held to before anything is built from it."""

from pathlib import Path

import yaml

from tiertune.errors import UserError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_EXPANDED_SIZE = 2 * MAX_BYTES
"""In characters, with every alias written out and one more for each value."""


class OverLimit(UserError):
    pass


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise OverLimit(f"{path} is larger than the {MAX_BYTES // 2**20} MiB that a YAML file may have.")
    return content


def check_limits(path: Path, text: str) -> None:
    """Parsing alone neither recurses nor follows an alias, so it is safe."""
    size, anchored = 0, dict[str | None, tuple[int, int] | None]()
    open_nodes: list[tuple[str | None, int]] = []
    heights = [0]
    for event in yaml.parse(text, yaml.SafeLoader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            heights.append(0)
            anchored[event.anchor] = None
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), height = open_nodes.pop(), heights.pop() + 1
            anchored[anchor] = size - start, height
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            if (target := anchored.get(event.anchor, (0, 0))) is None:
                raise _at(path, event, "an alias stands inside the value that it names")
            size, height = size + target[0], target[1]
        heights[-1] = max(heights[-1], height)
        if len(open_nodes) + height > MAX_DEPTH:
            raise _at(path, event, f"values are nested more than {MAX_DEPTH} deep")
        if size > MAX_EXPANDED_SIZE:
            raise _at(path, event, f"its aliases expand to more than {MAX_EXPANDED_SIZE // 2**20} MiB")


def _at(path: Path, event: yaml.Event, problem: str) -> OverLimit:
    line = event.start_mark.line + 1 if event.start_mark else 1
    return OverLimit(f"{path}, line {line}: {problem}. Mend the YAML there.")
