"""The output layer and its loss in one, a few positions at a time.

With a vocabulary of 248,320 the logits would be the largest tensor of a step. Here each chunk's logits
are turned into their gradient at once and then dropped.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tiertune.modeling.matmul import times_frozen

_CHUNK_ELEMENTS = {"cpu": 2**23 - 2**10, "cuda": 2**28}


def head_loss(
    head: nn.Linear, hidden: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted sum of the losses, each position's own loss, and whether its top token is right."""
    matrix = head.weight if torch.is_grad_enabled() else head.weight.detach()
    result: tuple[Tensor, Tensor, Tensor] = _HeadLoss.apply(hidden, matrix, targets, weights)  # type: ignore[no-untyped-call]
    return result


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        wants_hidden, wants_matrix = ctx.needs_input_grad[:2]
        to_hidden = torch.empty_like(hidden) if wants_hidden else None
        to_matrix = torch.zeros_like(matrix) if wants_matrix else None
        losses, correct = torch.empty_like(weights), torch.empty_like(targets, dtype=torch.bool)
        size = max(128, _CHUNK_ELEMENTS[hidden.device.type] // len(matrix))
        for start in range(0, len(hidden), size):
            chunk = slice(start, start + size)
            wanted = targets[chunk, None]
            log_probabilities = times_frozen(hidden[chunk], matrix).log_softmax(1, dtype=torch.float32)
            losses[chunk] = -log_probabilities.gather(1, wanted)[:, 0]
            correct[chunk] = log_probabilities.argmax(1) == targets[chunk]
            if not (wants_hidden or wants_matrix):
                continue
            to_logits = log_probabilities.exp_()
            to_logits.scatter_(1, wanted, to_logits.gather(1, wanted) - 1).mul_(weights[chunk, None])
            if to_hidden is not None:
                to_hidden[chunk] = times_frozen(to_logits, matrix.T)
            if to_matrix is not None:
                to_matrix += to_logits.T @ hidden[chunk]
        ctx.save_for_backward(to_hidden, to_matrix)
        ctx.mark_non_differentiable(losses, correct)
        return (losses * weights).sum(), losses, correct

    @staticmethod
    def backward(ctx: Any, *to_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if saved is None else saved * to_outputs[0] for saved in ctx.saved_tensors), None, None
