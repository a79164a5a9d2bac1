"""Before the first step: the fast path's gradient vector against the plain one's, on the run's own examples.

A loss or a gradient's norm would not do. Both stay close to the truth while packed examples leak.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from tiertune.errors import UserError
from tiertune.examples import IGNORED, Example
from tiertune.modeling.architecture import Model
from tiertune.objectives import Objective
from tiertune.training.dropout import without_dropout
from tiertune.training.ranks import Ranks, local_shard
from tiertune.training.step import Stepper
from tiertune.training.strategy import Shortcut, Strategy

log = logging.getLogger(__name__)

# On both sides of 64, the tokens that the recurrence and our attention take at a time.
_LENGTHS = (100, 30, 70)
_TOLERANCES = {"fp32": 1e-3, "bf16": 0.05}
_WIDEST_TOLERANCE = 0.3


@dataclass(frozen=True)
class OpeningCheck:
    gradient_error: float
    """Of the path that then trained: its gradient's distance from the plain one, over that one's norm."""
    tolerance: float
    turned_off: dict[str, str]
    """Each shortcut that failed, and how."""


def check_shortcuts(
    strategy: Strategy, objective: Objective, first_step: Sequence[Example]
) -> tuple[Stepper, OpeningCheck]:
    """A stepper with the shortcuts that pass. The weights are left as they were."""
    groups = zip(cycle(objective.groups(first_step)), _LENGTHS)
    examples = [objective.excerpt(example, length) for group, length in groups for example in group]
    with without_dropout(strategy.loss.model), _off_zero(strategy.loss.model):
        comparison = _Comparison(strategy, examples)
        taken, turned_off = strategy.shortcuts, {}
        error, fault = comparison.of(taken)
        if fault:
            taken, error = [], 0.0
            for shortcut in strategy.shortcuts:
                found, fault = comparison.of([*taken, shortcut])
                if fault:
                    turned_off[str(shortcut)] = fault
                else:
                    taken, error = [*taken, shortcut], found

    if why := turned_off.get("sequence_parallel"):
        raise UserError(f"`sequence_parallel` would train {strategy.tier.model} wrongly: {why}. Remove it.")
    asked = strategy.tier.batching
    if asked in ("packed", "padded") and asked not in taken:
        why = turned_off.get(asked, "its attention needs a mask, or its positions depend on a row's length")
        raise UserError(f"`batching: {asked}` would train {strategy.tier.model} wrongly: {why}. Remove it.")
    for name, why in turned_off.items():
        log.warning("The shortcut `%s` is turned off, and training is slower for it: %s.", name, why)
    error, tolerance = (float(f"{value:.2g}") for value in (error, comparison.tolerance))
    return strategy.stepper(taken), OpeningCheck(error, tolerance, turned_off)


class _Comparison:
    def __init__(self, strategy: Strategy, examples: list[Example]) -> None:
        self._strategy, self._examples, self._ranks = strategy, examples, strategy.ranks
        precision = strategy.loss.runtime.precision
        self._plain, self.tolerance = self._gradient(strategy.stepper([])), _TOLERANCES[precision]
        if not all(self._ranks.gather(all(bool(each.isfinite().all()) for each in self._plain))):
            raise UserError(
                f"The gradient of {strategy.tier.model} is not finite before step 1, so nothing was "
                "published. Check the model's weights, or set `precision: fp32`."
            )
        if precision == "bf16":
            # How far rounding alone moves a gradient depends on the model, so it is measured.
            with _last_bit_changed(strategy.loss.model):
                rounding = self._distance(self._gradient(strategy.stepper([])))
            self.tolerance = min(max(self.tolerance, 2 * rounding), _WIDEST_TOLERANCE)

    def of(self, taken: Sequence[Shortcut]) -> tuple[float, str | None]:
        """The gradient's error under these shortcuts, and what is wrong with them. All ranks agree."""
        stepper, fault = self._strategy.stepper(taken), None
        try:
            gradient = self._gradient(stepper)
            if stepper.loss.packed and self._leaks(stepper):
                fault = "an example's losses change with its neighbour's tokens"
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as refusal:
            gradient, fault = self._plain, f"the model does not run that way ({type(refusal).__name__})"
            log.debug("Under %s:", taken, exc_info=True)
        error = self._distance(gradient)
        if not error <= self.tolerance:
            fault = f"its gradient is {error:.2%} off the plain one, and {self.tolerance:.2%} is allowed"
        return error, next(filter(None, self._ranks.gather(fault)), None)

    def _gradient(self, stepper: Stepper) -> list[Tensor]:
        """Each rank computes all the examples, unless it holds only a part of the model or of each."""
        together = self._ranks.sharded or stepper.loss.sequence_group
        model, ranks = stepper.loss.model, self._ranks if together else Ranks()
        replace(stepper, ranks=ranks, checks=True).gradients(self._examples)
        trained = [each for each in model.parameters() if each.requires_grad]
        gradient = [
            local_shard(torch.zeros_like(each) if each.grad is None else each.grad) for each in trained
        ]
        model.zero_grad()
        return gradient

    def _distance(self, gradient: list[Tensor]) -> float:
        apart = sum(
            (ours - plain).float().square().sum() for ours, plain in zip(gradient, self._plain, strict=True)
        )
        size = sum(plain.float().square().sum() for plain in self._plain)
        apart_in_all, size_in_all = np.sum(self._ranks.gather((float(apart), float(size))), axis=0)
        return math.sqrt(apart_in_all / (size_in_all or 1))

    def _leaks(self, stepper: Stepper) -> bool:
        """Equal shapes round alike, so even in bf16 the least change from a neighbour's tokens is a leak.

        Not in a mixture of experts, whose shapes follow the tokens.
        """
        if stepper.loss.router_loss:
            return False
        neighbour, example = self._examples[-2:]
        example = replace(example, labels=np.r_[IGNORED, example.input_ids[1:]].astype(np.int32))
        example = replace(example, weights=(example.labels != IGNORED).astype(np.float32))
        before, after = (
            stepper.loss.cross_entropy.per_token([replace(neighbour, input_ids=tokens), example])[0][
                neighbour.trained_tokens :
            ]
            for tokens in (neighbour.input_ids, neighbour.input_ids[::-1])
        )
        return not torch.equal(before, after)


@contextmanager
def _off_zero(model: Model) -> Iterator[None]:
    """A new adapter has one factor at zero, which would hide any fault in the other's gradient."""
    zeros = [
        each.data for name, each in model.named_parameters() if "lora_" in name and not each.count_nonzero()
    ]
    random = torch.Generator().manual_seed(0)
    for factor in zeros:
        factor.copy_(1e-3 * torch.randn(factor.shape, generator=random))
    try:
        yield
    finally:
        for factor in zeros:
            factor.zero_()


@contextmanager
def _last_bit_changed(model: Model) -> Iterator[None]:
    """The embeddings, each number moved by about what bf16 rounds away."""
    random = torch.Generator().manual_seed(0)

    def changed(_: nn.Module, __: object, embedded: Tensor) -> Tensor:
        noise = torch.randn(embedded.shape, generator=random).to(embedded.device)
        return (embedded * (1 + noise / 256)).to(embedded.dtype)

    # An encoder and a decoder may each have a module of their own.
    tables = {
        model.get_input_embeddings(),
        *(each for each in model.modules() if isinstance(each, nn.Embedding)),
    }
    with ExitStack() as hooks:
        for table in tables:
            hooks.enter_context(table.register_forward_hook(changed))
        yield
