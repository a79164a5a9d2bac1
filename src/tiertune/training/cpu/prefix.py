"""The tokens that all of a step's examples start with, such as a system prompt, computed once.

The examples read the prefix's keys and values from a cache. Their gradients for those are added up, and go
back through the prefix in one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from tiertune.examples import IGNORED, Example
from tiertune.modeling.architecture import text_model
from tiertune.modeling.losses import Loss, probe_example

# A pass of its own reads every weight twice more, and the other workers wait for it.
_LEAST_SAVED_TOKENS = 128


@dataclass(frozen=True)
class Prefix:
    """`states` are each layer's keys and values, and `stand_ins` the same with their history cut off."""

    loss: Loss
    length: int = 0
    states: Sequence[Tensor] = ()
    stand_ins: Sequence[Tensor] = ()

    @classmethod
    def of(cls, loss: Loss, examples: Sequence[Example], *, always: bool = False) -> Self:
        """An empty one, unless sharing it pays."""
        length = shared_length(examples)
        if length * (len(examples) - 1) < (1 if always else _LEAST_SAVED_TOKENS):
            return cls(loss)
        return cls.computed(loss, examples[0], length)

    @classmethod
    def computed(cls, loss: Loss, example: Example, length: int) -> Self:
        tokens, cache = torch.from_numpy(example.input_ids[None, :length]).long(), DynamicCache()
        text_model(loss.model)[1](input_ids=tokens, past_key_values=cache, use_cache=True)
        states = [state for keys, values, _ in cache for state in (keys, values)]
        return cls(
            loss, length, states, [each.detach().requires_grad_(each.requires_grad) for each in states]
        )

    @property
    def inputs(self) -> list[Tensor]:
        """What an example's loss must be differentiated by, besides the parameters."""
        return [stand_in for stand_in in self.stand_ins if stand_in.requires_grad]

    def loss_of(self, group: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
        if not self.length:
            return self.loss(group)
        rest = slice(self.length, None)
        examples = [
            replace(
                each, input_ids=each.input_ids[rest], labels=each.labels[rest], weights=each.weights[rest]
            )
            for each in group
        ]
        states = [state.expand(len(group), -1, -1, -1) for state in self.stand_ins]
        return self.loss(examples, DynamicCache(zip(states[0::2], states[1::2], strict=True)))

    def gradients(self, parameters: Sequence[Tensor], to_inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The parameters' part in the gradients of `inputs`."""
        outputs = [state for state in self.states if state.requires_grad]
        return torch.autograd.grad(outputs, parameters, to_inputs, materialize_grads=True)


def shared_length(examples: Sequence[Example]) -> int:
    """It ends before the first position that predicts a trained token, and before any image."""
    ends = [int(np.argmax(example.labels != IGNORED)) - 1 for example in examples]
    length = min([*ends, *(image.start for example in examples for image in example.images)], default=0)
    if length <= 0:
        return 0
    starts = np.stack([example.input_ids[:length] for example in examples])
    return int(np.cumprod((starts == starts[0]).all(axis=0)).sum())


@torch.no_grad()
def can_share(loss: Loss) -> bool:
    """Not with a recurrent or sliding layer, nor with gradient checkpointing, which turns the cache off."""
    loss, example = loss.cross_entropy, probe_example(1, untrained=6)
    try:
        layers = DynamicCache(config=text_model(loss.model)[1].config).layers
        if loss.model.is_gradient_checkpointing or any(type(layer) is not DynamicLayer for layer in layers):
            return False
        after_prefix = Prefix.computed(loss, example, 5).loss_of([example])[0]
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return False  # The model has a cache of its own.
    return loss.agree(after_prefix, loss([example])[0])
