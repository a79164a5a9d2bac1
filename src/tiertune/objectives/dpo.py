"""Direct preference optimisation. A row is two examples: its chosen answer, then its rejected one.

Their `scores` are the starting model's loss on each token.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tiertune.errors import UserError
from tiertune.examples import Example
from tiertune.modeling.criterion import Score
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.objectives.chat import Chat, chat_examples
from tiertune.records import Record

if TYPE_CHECKING:
    from torch import Tensor

    from tiertune.modeling.batches import Batch


class Dpo(Chat):
    group_size = 2
    dropout = False  # The reference was scored without it, so its noise would pass for a margin.

    def examples(self, record: Record, prompts: Prompts) -> list[Example]:
        if self.tier.train_on == "all" or set(self.tier.loss_weights.model_dump().values()) != {1}:
            raise UserError("DPO compares whole last answers. Remove `train_on` and `loss_weights`.")
        if not (record.messages and record.rejected):
            raise Unencodable("it has no rejected answer to compare with")
        *history, chosen = record.messages
        if "weight" in chosen or "weight" in record.rejected:
            raise Unencodable("an answer of its pair has a loss weight")
        return [
            example
            for answer in (chosen, record.rejected)
            for example in chat_examples(
                replace(record, messages=[*history, answer]), prompts, "last_response"
            )
        ]

    def total(self, losses: Tensor, batch: Batch) -> Tensor:
        import torch

        assert batch.scores is not None
        gains = torch.stack([part.sum() for part in torch.split(batch.scores[:, 0] - losses, batch.counts)])
        return -torch.nn.functional.logsigmoid(self.tier.dpo_beta * (gains[0::2] - gains[1::2])).sum()

    def denominator(self, examples: Sequence[Example]) -> int:
        return len(examples) // 2

    def metrics(self, group: Sequence[Example], scores: Sequence[Score]) -> dict[str, float]:
        chosen, rejected = (
            float(np.sum(np.asarray(example.scores, np.float64))) - score.loss_sum
            for example, score in zip(group, scores, strict=True)
        )
        margin = self.tier.dpo_beta * (chosen - rejected)
        return {
            "loss": float(np.logaddexp(0, -margin)),
            "preference_accuracy": margin > 0,
            "preference_margin": margin,
        }


OBJECTIVE = Dpo
