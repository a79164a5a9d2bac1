"""The rows of the corpus, as every stage after curation reads them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from tiertune.files import Json, read_jsonl

Split = Literal["train", "eval", "test"]
Role = Literal["system", "user", "assistant", "tool"]
Label = str | float | list[str]
"""A classifier's answer: one class, a number, or any number of classes."""

IMAGES = "images"
"""The folder beside a corpus's rows that holds their images."""
IMAGE_MARK = "<image>"


class Function(TypedDict):
    name: str
    arguments: Json


class ToolCall(TypedDict):
    type: Literal["function"]
    function: Function
    id: NotRequired[str]


class Message(TypedDict):
    """A turn, in the form that chat templates take. Reasoning is never left inside `content`."""

    role: Role
    content: str
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    weight: NotRequired[float]
    """Multiplies the loss on an assistant's turn. Left out when it is 1; at 0 the turn is only context."""
    images: NotRequired[list[Any]]
    """Only while a row is being read. In the corpus they are the record's."""


@dataclass(frozen=True, slots=True)
class Record:
    """A conversation or a plain text. Its id is a digest of its content, not of where it was read."""

    id: str
    source: str
    messages: list[Message] | None = None
    tools: list[Json] | None = None
    text: str | None = None
    rejected: Message | None = None
    """The worse last turn of a preference pair, where `messages` ends in the better one."""
    images: list[str] | None = None
    """Files in `IMAGES`, one for each `IMAGE_MARK` in the user's turns. Without them, a mark is only text."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a kept row was read. Rows of one `group` are not independent, and share a side of the split."""

    id: str
    split: Split
    source: str
    file: str
    line: int
    group: str


def label_text(label: Label) -> str:
    return label if isinstance(label, str) else json.dumps(label, ensure_ascii=False)


def read_records(path: Path) -> Iterator[Record]:
    return (Record(**row) for row in read_jsonl(path))


def read_origins(path: Path) -> Iterator[Origin]:
    return (Origin(**row) for row in read_jsonl(path))
