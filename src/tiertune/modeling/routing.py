"""The loss that keeps a mixture of experts from sending every token to the same few."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from tiertune.modeling.architecture import Model, text_model


@dataclass(frozen=True)
class RouterLoss:
    """The model's own formula and coefficient, over one example's tokens at a time.

    Over a whole pass, as transformers takes it, it would depend on which examples share that pass.
    """

    formula: Callable[..., Tensor]
    coefficient: float
    experts_per_token: int

    @classmethod
    def of(cls, model: Model) -> Self | None:
        text = text_model(model)[1]
        coefficient = getattr(text.config, "router_aux_loss_coef", 0)
        formula = getattr(sys.modules.get(type(text).__module__), "load_balancing_loss_func", None)
        per_token = getattr(text.config, "num_experts_per_tok", 0)
        return cls(formula, coefficient, per_token) if formula and coefficient and per_token else None

    def __call__(self, router_logits: Sequence[Tensor], span: slice) -> Tensor:
        layers = tuple(logits.flatten(0, -2)[span] for logits in router_logits)
        return self.coefficient * self.formula(layers, layers[0].shape[-1], self.experts_per_token)
