"""Distillation: at each trained token, the KL divergence from the teacher's prediction to the student's.

It is taken over the teacher's likeliest tokens and one more outcome, "any other". A token's `scores` are
those tokens' ids, then the teacher's log-probability of each outcome.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tiertune.modeling.criterion import Criterion
from tiertune.objectives.chat import Chat

if TYPE_CHECKING:
    from torch import Tensor

# Minus infinity would give NaN where no other token is left.
_NEVER = -1e30


class Distill(Chat):
    def scorer(self, vocabulary_size: int) -> Criterion:
        return _Likeliest(self.tier.distill_top_k, vocabulary_size)

    def token_losses(self, logits: Tensor, targets: Tensor, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        assert scores is not None
        tokens, teacher = scores.tensor_split([scores.shape[1] // 2], dim=1)
        divergences = (teacher.exp() * (teacher - _outcomes(logits, tokens.long()))).sum(1)
        return divergences, logits.argmax(1) == targets


OBJECTIVE = Distill


@dataclass
class _Likeliest(Criterion):
    count: int
    vocabulary_size: int
    """The student's. Models with one tokenizer may pad their output layers differently."""

    def token_losses(self, logits: Tensor, targets: Tensor, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        import torch

        logits = logits[:, : self.vocabulary_size]
        tokens = logits.topk(min(self.count, logits.shape[1])).indices
        return torch.cat([tokens.float(), _outcomes(logits, tokens)], 1), tokens[:, 0] == targets


def _outcomes(logits: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of these tokens, and of all the others together."""
    import torch

    others = logits.scatter(1, tokens, _NEVER).logsumexp(1, keepdim=True)
    return torch.cat([logits.gather(1, tokens), others], 1).log_softmax(1)
