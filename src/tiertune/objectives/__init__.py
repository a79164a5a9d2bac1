"""What a tier can learn. Each file's `OBJECTIVE` owns its tokens, loss, denominator and training metrics."""

from collections.abc import Sequence
from importlib import import_module

from tiertune.config.tokens import Tokens
from tiertune.objectives.base import Objective

__all__ = ["Objective", "objective_for"]


def objective_for(tier: Tokens, classes: Sequence[str] = ()) -> Objective:
    name = tier.problem_type if tier.problem_type in ("multi_label", "regression") else tier.task
    module = import_module(f"{__name__}.{name if tier.objective == 'sft' else tier.objective}")
    objective: Objective = module.OBJECTIVE(tier, classes)
    return objective
