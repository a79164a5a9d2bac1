"""What is minimised, given a model's logits. Making tokens imports this too, so it does not load torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tiertune.examples import Example

if TYPE_CHECKING:
    from torch import Tensor

    from tiertune.modeling.batches import Batch


@dataclass(frozen=True)
class Score:
    """Unweighted sums over trained tokens."""

    loss_sum: float = 0.0
    trained_tokens: int = 0
    correct_tokens: int = 0

    def __add__(self, other: Score) -> Score:
        return Score(
            self.loss_sum + other.loss_sum,
            self.trained_tokens + other.trained_tokens,
            self.correct_tokens + other.correct_tokens,
        )


class Criterion:
    """Cross-entropy. A step's loss is the sum of its passes' `total`, divided once by its `denominator`."""

    group_size = 1
    """So many consecutive examples make one term of the loss, and always share a pass."""

    def token_losses(self, logits: Tensor, targets: Tensor, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's loss, and whether its top choice is right. A loss depends on its own row alone."""
        return -logits.log_softmax(1).gather(1, targets[:, None])[:, 0], logits.argmax(1) == targets

    def total(self, losses: Tensor, batch: Batch) -> Tensor:
        return (losses * batch.weights).sum()

    def denominator(self, examples: Sequence[Example]) -> int:
        return sum(example.trained_tokens for example in examples)

    def metrics(self, group: Sequence[Example], scores: Sequence[Score]) -> dict[str, float]:
        """What a group adds to each figure of `metrics.jsonl`, before the division. One is `loss`."""
        total = sum(scores, Score())
        return {"loss": total.loss_sum, "token_accuracy": total.correct_tokens}

    def groups(self, examples: Sequence[Example]) -> list[Sequence[Example]]:
        return [examples[at : at + self.group_size] for at in range(0, len(examples), self.group_size)]
