"""A tier's rows to examples that fit its length limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiertune.examples import Example
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.objectives import objective_for
from tiertune.records import Record


@dataclass(frozen=True, slots=True)
class EncodedRow:
    examples: list[Example]
    cut: str | None
    """Why the row lost its end, if it did."""


class Encoder:
    """A row's examples depend only on that row, the tokenizer, the settings and the classes."""

    def __init__(self, prompts: Prompts, classes: Sequence[str] = ()) -> None:
        self.prompts, self._objective = prompts, objective_for(prompts.settings, classes)

    def encode(self, record: Record) -> EncodedRow:
        """Raises `Unencodable` for a row to drop. A row is dropped whole, never one answer of several."""
        objective = self._objective
        if record.images:
            self.prompts.image_tokens()
        examples = objective.examples(record, self.prompts)
        excess = objective.excess(max(examples, key=lambda example: len(example.input_ids)))
        if excess and self.prompts.settings.overlong == "drop":
            raise Unencodable(excess)
        if excess:
            examples = [objective.cut(example, record, self.prompts) for example in examples]
        trained = [
            example
            for group in objective.groups(examples)
            if all(objective.has_target(example) and len(example.input_ids) for example in group)
            for example in group
        ]
        if not trained:
            raise Unencodable(f"{excess}, and no answer starts before the cut" if excess else _NOTHING)
        return EncodedRow(trained, excess)


_NOTHING = "it has no token to train on"
