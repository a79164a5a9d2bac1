"""The optimizers, and the learning rate's course."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from transformers.optimization import get_scheduler
from transformers.trainer_pt_utils import get_parameter_names

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.modeling.architecture import Model
from tiertune.training.sampler import Sampler


@dataclass(frozen=True)
class Kind:
    path: str
    state_bytes: float
    """For each trained number."""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def in_bitsandbytes(self) -> bool:
        return self.path.startswith("bitsandbytes")


# What transformers gives Lion in place of its own.
_BETAS = {"betas": (0.9, 0.999)}
OPTIMIZERS = {
    "adamw": Kind("torch.optim.AdamW", 8, {"fused": True}),
    "adafactor": Kind(
        "transformers.optimization.Adafactor", 0.1, {"scale_parameter": False, "relative_step": False}
    ),
    "sgd": Kind("torch.optim.SGD", 0),
    "adagrad": Kind("torch.optim.Adagrad", 4),
    "rmsprop": Kind("torch.optim.RMSprop", 4),
    "adamw_8bit": Kind("bitsandbytes.optim.AdamW8bit", 2),
    "rmsprop_bnb_8bit": Kind("bitsandbytes.optim.RMSprop8bit", 1),
    "lion_32bit": Kind("bitsandbytes.optim.Lion32bit", 4, _BETAS),
    "lion_8bit": Kind("bitsandbytes.optim.Lion8bit", 1, _BETAS),
    "ademamix": Kind("bitsandbytes.optim.AdEMAMix", 12),
    "ademamix_8bit": Kind("bitsandbytes.optim.AdEMAMix8bit", 3),
    "paged_adamw_32bit": Kind("bitsandbytes.optim.PagedAdamW32bit", 8),
    "paged_adamw_8bit": Kind("bitsandbytes.optim.PagedAdamW8bit", 2),
    "paged_lion_32bit": Kind("bitsandbytes.optim.PagedLion32bit", 4, _BETAS),
    "paged_lion_8bit": Kind("bitsandbytes.optim.PagedLion8bit", 1, _BETAS),
    "paged_ademamix_32bit": Kind("bitsandbytes.optim.PagedAdEMAMix", 12),
    "paged_ademamix_8bit": Kind("bitsandbytes.optim.PagedAdEMAMix8bit", 3),
}
# As transformers' Trainer has them.
_NOT_DECAYED = [r"bias", r"layernorm", r"rmsnorm", r"(?:^|\.)norm(?:$|\.)", r"_norm(?:$|\.)"]


def make_optimizer(model: Model, parameters: Mapping[str, Tensor], tier: Tier) -> Optimizer:
    """A stored state is laid out by these groups: decayed, then not, and under LoRA+ both again."""
    decayed = set(get_parameter_names(model, [nn.LayerNorm], _NOT_DECAYED))
    faster = {name for name in parameters if tier.loraplus_lr_ratio and "lora_B" in name}
    groups = [
        {
            "params": [
                each
                for name, each in parameters.items()
                if (name in decayed, name in faster) == (decays, fast)
            ],
            "weight_decay": tier.weight_decay if decays else 0.0,
            **({"lr_ratio": tier.loraplus_lr_ratio} if fast else {}),
        }
        for fast in ((False, True) if faster else (False,))
        for decays in (True, False)
    ]
    kind = OPTIMIZERS[tier.optimizer]
    module, _, name = kind.path.rpartition(".")
    optimizer: Optimizer = getattr(import_module(module), name)(groups, lr=tier.learning_rate, **kind.options)
    return optimizer


def schedule(optimizer: Optimizer, tier: Tier, sampler: Sampler) -> Callable[[int], None]:
    """Sets the rates after so many steps. They depend on nothing else, even if the run's end has moved."""
    name, options = tier.scheduler.replace("constant", "constant_with_warmup"), dict(tier.scheduler_options)
    try:
        scheduler = get_scheduler(name, optimizer, sampler.warmup_steps, sampler.steps, options)
    except (TypeError, ValueError) as error:
        raise UserError(f"`scheduler: {tier.scheduler}` needs other `scheduler_options`: {error}") from None

    def set_rates(steps_done: int) -> None:
        for group in optimizer.param_groups:
            group["lr"] = tier.learning_rate * scheduler.lr_lambdas[0](steps_done) * group.get("lr_ratio", 1)

    return set_rates
