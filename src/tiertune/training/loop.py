"""The training loop: gradients, clipping, the update, then the record."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from torch import nn
from torch.optim import Optimizer
from transformers.optimization import get_scheduler
from transformers.trainer_pt_utils import get_parameter_names

from tiertune.training.run import Run
from tiertune.training.trackers import open_trackers

_OPTIMIZERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "adamw": ("torch.optim", "AdamW", {"fused": True}),
    "adamw_8bit": ("bitsandbytes.optim", "AdamW8bit", {}),
    "paged_adamw_8bit": ("bitsandbytes.optim", "PagedAdamW8bit", {}),
    "adafactor": (
        "transformers.optimization",
        "Adafactor",
        {"scale_parameter": False, "relative_step": False},
    ),
    "sgd": ("torch.optim", "SGD", {}),
}
# As transformers' Trainer has them. A stored optimizer state is laid out by these two groups.
_NOT_DECAYED = [r"bias", r"layernorm", r"rmsnorm", r"(?:^|\.)norm(?:$|\.)", r"_norm(?:$|\.)"]


def train_to_the_end(run: Run) -> None:
    tier, optimizer = run.spec.tier, _optimizer(run)
    share_of_peak = _schedule(run, optimizer)
    run.begin(optimizer)
    with open_trackers(run.spec) if run.stepper.ranks.is_first else nullcontext() as track:
        while not run.is_finished:
            # The rate is a function of the step, which also serves a run whose end has moved.
            for group in optimizer.param_groups:
                group["lr"] = tier.learning_rate * share_of_peak(run.history.step)
            norm = run.compute_gradients(optimizer)
            if tier.max_grad_norm:
                nn.utils.clip_grads_with_norm_(run.parameters.values(), tier.max_grad_norm, norm)
            optimizer.step()
            run.note_update()
            optimizer.zero_grad()
            run.finish_step(optimizer, track)


def _optimizer(run: Run) -> Optimizer:
    tier = run.spec.tier
    decayed = set(get_parameter_names(run.stepper.loss.model, [nn.LayerNorm], _NOT_DECAYED))
    groups = [
        {
            "params": [each for name, each in run.parameters.items() if (name in decayed) == decays],
            "weight_decay": tier.weight_decay if decays else 0.0,
        }
        for decays in (True, False)
    ]
    module, name, options = _OPTIMIZERS[tier.optimizer]
    optimizer: Optimizer = getattr(import_module(module), name)(groups, lr=tier.learning_rate, **options)
    return optimizer


def _schedule(run: Run, optimizer: Optimizer) -> Callable[[int], float]:
    name = run.spec.tier.scheduler.replace("constant", "constant_with_warmup")
    scheduler = get_scheduler(name, optimizer, run.sampler.warmup_steps, run.sampler.steps)
    share_of_peak: Callable[[int], float] = scheduler.lr_lambdas[0]
    return share_of_peak
