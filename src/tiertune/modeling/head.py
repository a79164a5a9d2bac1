"""The output layer and its loss in one, a few positions at a time.

With a vocabulary of 248,320 the logits would be the largest tensor of a step. Here no chunk's logits
outlive it.
"""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tiertune.modeling.batches import Batch
from tiertune.modeling.criterion import Criterion
from tiertune.modeling.matmul import times_frozen

_CHUNK_ELEMENTS = {"cpu": 2**23 - 2**10, "cuda": 2**27}


def head_losses(head: nn.Linear, hidden: Tensor, batch: Batch, criterion: Criterion) -> tuple[Tensor, Tensor]:
    """What `criterion.token_losses` gives for the logits of `hidden`."""
    matrix = head.weight
    slopes: list[Tensor] = []

    def computed(rows: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        scores = None if batch.scores is None else batch.scores[chunk]
        return criterion.token_losses(times_frozen(rows, matrix).float(), batch.targets[chunk], scores)

    def without_keeping_logits(rows: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        if matrix.requires_grad and torch.is_grad_enabled():
            return checkpoint(computed, rows, chunk, use_reentrant=False, preserve_rng_state=False)  # type: ignore[no-any-return]
        losses, correct = computed(rows, chunk)
        if losses.requires_grad:
            slopes.extend(torch.autograd.grad(losses.sum(), rows))
        return losses.detach(), correct

    size = max(128, _CHUNK_ELEMENTS[hidden.device.type] // len(matrix))
    parts = [
        without_keeping_logits(rows, slice(number * size, (number + 1) * size))
        for number, rows in enumerate(torch.split(hidden, size))
    ]
    losses, correct = map(torch.cat, zip(*parts, strict=True))
    if slopes:
        # This adds zero, and gives each loss its slope, whatever the criterion then makes of the losses.
        losses = losses + ((hidden - hidden.detach()) * torch.cat(slopes)).sum(1)
    return losses, correct
