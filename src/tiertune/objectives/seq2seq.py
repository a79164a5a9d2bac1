"""An encoder reads the question, and a decoder learns to write the answer."""

from dataclasses import replace

from tiertune.examples import Example
from tiertune.modeling.prompts import Prompts
from tiertune.objectives.base import Decode, Objective, Segment, plain_answer, without_template
from tiertune.records import Record


class Seq2Seq(Objective):
    def examples(self, record: Record, prompts: Prompts) -> list[Example]:
        target = prompts.text.ids(prompts.text.escape(plain_answer(record)), framed=True)
        if target[-1:] != [prompts.text.eos_id]:
            target.append(prompts.text.eos_id)
        return [without_template(record, prompts, target)]

    def segments(self, example: Example, decode: Decode) -> list[Segment]:
        return [
            Segment(decode(example.input_ids.tolist()), False),
            Segment(decode(example.labels.tolist()), True),
        ]

    def excerpt(self, example: Example, length: int) -> Example:
        return Example(
            example.id, example.input_ids[:length], example.labels[:length], example.weights[:length]
        )

    def excess(self, example: Example) -> str | None:
        length, limit = len(example.labels), self._max_target_length
        of_target = f"target too long: {length} tokens, and max_target_length is {limit}"
        return super().excess(example) or (of_target if length > limit else None)

    def cut(self, example: Example, record: Record, prompts: Prompts) -> Example:
        kept = slice(self._max_target_length)
        example = replace(example, labels=example.labels[kept], weights=example.weights[kept])
        return super().cut(example, record, prompts)

    @property
    def _max_target_length(self) -> int:
        return int(self.tier.max_target_length or self.tier.max_seq_length)


OBJECTIVE = Seq2Seq
