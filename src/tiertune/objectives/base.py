"""The interface of an objective. Its loss is cross-entropy unless it overrides `Criterion`'s methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiertune.errors import UserError
from tiertune.examples import Example
from tiertune.modeling.criterion import Criterion
from tiertune.modeling.prompts import Prompts, last_answer
from tiertune.records import Record

Decode = Callable[[list[int]], str]


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    trained: bool


@dataclass
class Objective(Criterion, ABC):
    tier: Any
    """A `Tier`. To make tokens, its `Tokens` part is enough."""
    classes: Sequence[str] = ()

    dropout = True
    """Whether the model's own dropout is on in training."""

    def find_classes(self, records: Iterable[Record]) -> list[str]:
        """A classifier's outputs. Given the whole corpus, a row's labels do not depend on the split."""
        return []

    @abstractmethod
    def examples(self, record: Record, prompts: Prompts) -> list[Example]:
        """Whole groups. Raises `Unencodable` for a row to drop."""

    @abstractmethod
    def segments(self, example: Example, decode: Decode) -> list[Segment]:
        """The example as text, in runs that are trained and runs that are only read."""

    @abstractmethod
    def excerpt(self, example: Example, length: int) -> Example:
        """At most `length` tokens that still have a loss, for the opening check."""

    def has_target(self, example: Example) -> bool:
        return example.trained_tokens > 0

    def excess(self, example: Example) -> str | None:
        """How the example is too long, if it is."""
        length, limit = len(example.input_ids), self.tier.max_seq_length
        return f"too long: {length} tokens, and max_seq_length is {limit}" if length > limit else None

    def cut(self, example: Example, record: Record, prompts: Prompts) -> Example:
        """The example within its limits, for `overlong: cut`."""
        return replace(example, input_ids=np.array(prompts.question(record), np.int32))

    def scorer(self, vocabulary_size: int) -> Criterion:
        """Its `token_losses` on the scoring model become `Example.scores`, if the objective has one."""
        return Criterion()


def plain_answer(record: Record) -> str:
    if record.tools or any(message.get("tool_calls") for message in record.messages or ()):
        raise UserError(
            "Tool calls need `task: chat`. Change the task, or leave these rows out of the corpus."
        )
    return last_answer(record)[1]["content"]


def without_template(record: Record, prompts: Prompts, labels: Sequence[int]) -> Example:
    """The turns before the row's last answer are the input."""
    ids = prompts.text.ids(prompts.joined(last_answer(record)[0]), framed=True)
    return Example(
        record.id, np.array(ids, np.int32), np.array(labels, np.int32), np.ones(len(labels), np.float32)
    )
