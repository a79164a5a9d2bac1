"""A tier's rows to examples that fit its length limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiertune.examples import Example
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.records import Record
from tiertune.tokens.chat import chat_examples
from tiertune.tokens.pairs import class_key, classification_example, seq2seq_example


@dataclass(frozen=True, slots=True)
class EncodedRow:
    examples: list[Example]
    cut: str | None
    """Why the row lost its end, if it did."""


class Encoder:
    """A row's examples depend only on that row, the tokenizer, the settings and the classes."""

    def __init__(self, prompts: Prompts, classes: Sequence[str] = ()) -> None:
        self.prompts = prompts
        self._settings = prompts.settings
        self._classes = {class_key(name): number for number, name in enumerate(classes)}
        self._max_target_length = self._settings.max_target_length or self._settings.max_seq_length

    def encode(self, record: Record) -> EncodedRow:
        """Raises `Unencodable` for a row to drop. A row is dropped whole, never one answer of several."""
        examples = self._examples(record)
        excess = self._excess(examples)
        if excess and self._settings.overlong == "drop":
            raise Unencodable(excess)
        if excess:
            examples = [self._cut(example, record) for example in examples]
        trained = [example for example in examples if example.trained_tokens and len(example.input_ids)]
        if not trained:
            raise Unencodable(f"{excess}, and no answer starts before the cut" if excess else _NOTHING)
        return EncodedRow(trained, excess)

    def _examples(self, record: Record) -> list[Example]:
        if self._settings.task == "seq2seq":
            return [seq2seq_example(record, self.prompts)]
        if self._settings.task == "classification":
            return [classification_example(record, self.prompts, self._classes)]
        return chat_examples(record, self.prompts)

    def _excess(self, examples: list[Example]) -> str | None:
        length = max(len(example.input_ids) for example in examples)
        if length > self._settings.max_seq_length:
            return f"too long: {length} tokens, and max_seq_length is {self._settings.max_seq_length}"
        if self._settings.task == "seq2seq" and (length := len(examples[0].labels)) > self._max_target_length:
            return f"target too long: {length} tokens, and max_target_length is {self._max_target_length}"
        return None

    def _cut(self, example: Example, record: Record) -> Example:
        """A cut answer gets no stop token, which would teach the model to stop in mid-sentence."""
        if self._settings.task == "chat":
            limit = self._settings.max_seq_length
            input_ids = example.input_ids[:limit]
        else:
            limit = self._max_target_length
            input_ids = np.array(self.prompts.question(record), np.int32)
        return replace(
            example, input_ids=input_ids, labels=example.labels[:limit], weights=example.weights[:limit]
        )


_NOTHING = "it has no token to train on"
