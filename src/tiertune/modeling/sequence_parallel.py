"""Ranks that share one packed row, as in DeepSpeed's Ulysses.

Each holds a stretch of the tokens. Wherever a token looks back, the ranks trade those stretches for heads, so
that each has every token of a few heads, and then they trade back. No operation needs another form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tiertune.modeling.batches import Batch, Boundaries

# A row with images comes as embeddings, and may have several rows of positions.
_TOKEN_AXES = {"input_ids": -1, "inputs_embeds": -2, "position_ids": -1}


@dataclass(frozen=True)
class SequenceGroup:
    """Tensors are indexed by row, token and channel. The channels are `heads` blocks of equal width."""

    rank: int
    size: int
    processes: Any

    def part(self, row: Batch) -> Batch:
        """This rank's stretch of a packed row. Its `boundaries` are still those of the whole."""
        stretch, trained = self._stretch(row), self._trained(row)
        # The tokens that make the stretches equal are an example of their own, which nothing reads.
        filler = -row.outputs % self.size
        lengths = row.inputs["boundaries"].lengths + [filler] * bool(filler)
        inputs = {
            "boundaries": Boundaries.of(lengths, row.trained.device),
            "sequence_group": self,
            "use_cache": False,
        }
        for name, axis in _TOKEN_AXES.items():
            if name in row.inputs:
                filled = nn.functional.pad(row.inputs[name].movedim(axis, -1), (0, filler))
                # A view would keep the whole row in memory.
                inputs[name] = (
                    filled[..., stretch].movedim(-1, axis).clone(memory_format=torch.contiguous_format)
                )
        return replace(
            row,
            inputs=inputs,
            outputs=stretch.stop - stretch.start,
            trained=row.trained[trained] - stretch.start,
            targets=row.targets[trained],
            weights=row.weights[trained],
            scores=None if row.scores is None else row.scores[trained],
        )

    def whole(
        self, row: Batch, losses: Tensor, correct: Tensor, router_logits: Sequence[Tensor] | None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The whole row's results, from those of each `part`.

        Every rank then has the row's loss, whatever the objective makes of it, and differentiates it by its
        own tokens alone. The sum of the ranks' gradients so holds each token once.
        """
        stretch, trained, count = self._stretch(row), self._trained(row), len(row.trained)
        return (
            self._joined(losses, trained, count),
            self._joined(correct.int(), trained, count).bool(),
            [self._joined(each, stretch, self.size * len(each)) for each in router_logits or ()],
        )

    def own_heads(self, heads: int) -> range:
        counts = self._counts(heads)
        return range(sum(counts[: self.rank]), sum(counts[: self.rank + 1]))

    def by_heads(self, stretch: Tensor, heads: int) -> Tensor:
        """From this rank's tokens of all heads to all tokens of its own."""
        counts = self._counts(heads)
        sent = stretch.reshape(stretch.shape[1], heads, -1).transpose(0, 1)
        received = self._exchange(sent, counts, [counts[self.rank]] * self.size)
        return torch.cat([each.transpose(0, 1) for each in received.chunk(self.size)]).flatten(1)[None]

    def by_tokens(self, own: Tensor, heads: int) -> Tensor:
        """The way back."""
        counts = self._counts(heads)
        sent = own.reshape(self.size, own.shape[1] // self.size, counts[self.rank], -1).transpose(1, 2)
        received = self._exchange(sent.flatten(0, 1), [counts[self.rank]] * self.size, counts)
        return received.transpose(0, 1).flatten(1)[None]

    def _counts(self, heads: int) -> list[int]:
        return [len(range(rank, heads, self.size)) for rank in range(self.size)]

    def _stretch(self, row: Batch) -> slice:
        length = -(-row.outputs // self.size)
        return slice(self.rank * length, (self.rank + 1) * length)

    def _trained(self, row: Batch) -> slice:
        stretch = self._stretch(row)
        return slice(*(int((row.trained < end).sum()) for end in (stretch.start, stretch.stop)))

    def _joined(self, part: Tensor, place: slice, length: int) -> Tensor:
        whole = part.new_zeros(length, *part.shape[1:])
        whole[place] = part.detach()
        dist.all_reduce(whole, group=self.processes)
        return torch.cat([whole[: place.start], part, whole[place.stop :]])

    def _exchange(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        return _AllToAll.apply(rows, sent, received, self.processes)  # type: ignore[no-untyped-call,no-any-return]


class _AllToAll(torch.autograd.Function):
    """So many rows go to each rank and come from each. Their gradients go the other way."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], processes: Any) -> Tensor:
        ctx.way_back = received, sent, processes
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=processes)
        return arrived

    @staticmethod
    def backward(ctx: Any, *to_outputs: Tensor) -> tuple[Tensor, None, None, None]:
        return _AllToAll.apply(to_outputs[0], *ctx.way_back), None, None, None  # type: ignore[no-untyped-call]
