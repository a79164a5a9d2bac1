"""Sampling in which each prompt has its own seed, so that its batch changes its answer only by rounding."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_LIKELIEST = 256
"""They usually hold `top_p`, and sorting a whole vocabulary takes as long as a small model's pass."""


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    seeds: Sequence[int]
    """One for each prompt."""

    def processor(self, positions: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
        """For a greedy search over these prompts: it leaves each row only the token that was drawn."""
        generators = [random.Random(self.seeds[position]) for position in positions]

        def only_the_drawn(_: Tensor, logits: Tensor) -> Tensor:
            draws = torch.tensor([[each.random()] for each in generators], device=logits.device)
            return torch.full_like(logits, -torch.inf).scatter_(1, self._tokens(logits, draws), 0.0)

        return only_the_drawn

    def _tokens(self, logits: Tensor, draws: Tensor) -> Tensor:
        chances = (logits.float() / self.temperature).softmax(1)
        likeliest, tokens = chances.topk(min(_LIKELIEST, chances.shape[1]))
        if likeliest.sum(1).min() < self.top_p:
            likeliest, tokens = chances.sort(descending=True, stable=True)
        in_nucleus = likeliest.cumsum(1) - likeliest < self.top_p
        ends = (likeliest * in_nucleus).cumsum(1)
        return tokens.gather(1, torch.searchsorted(ends, draws * ends[:, -1:]))
