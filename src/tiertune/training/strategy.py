"""The shortcuts that a step can take, which of them suit a model and its device, and turning them on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import torch

from tiertune.config import Tier
from tiertune.files import Json
from tiertune.modeling.architecture import stretches_positions
from tiertune.modeling.kernels import (
    PLAIN,
    fastest_kernels,
    kernels_in_use,
    linear_attention_layers,
    use_kernels,
)
from tiertune.modeling.losses import Loss
from tiertune.modeling.nf4 import is_expanded
from tiertune.training.attention import attention_of, sees_whole_examples, use_attention
from tiertune.training.cpu.fused import fuse
from tiertune.training.cpu.prefix import can_share
from tiertune.training.memory import MemoryPlan
from tiertune.training.ranks import Ranks
from tiertune.training.step import Stepper

Shortcut = Literal[
    "kernels",
    "fused_head",
    "fused_lora",
    "causal_blocks",
    "workers",
    "shared_prefix",
    "padded",
    "packed",
    "sequence_parallel",
    "compiled",
]

# Larger passes are no faster on a CPU.
_CPU_BATCH_TOKENS = 2048


@dataclass
class Strategy:
    """`loss` is the plain computation. Some shortcuts change its model, so only the last stepper is valid."""

    loss: Loss
    tier: Tier
    memory: MemoryPlan
    ranks: Ranks

    def __post_init__(self) -> None:
        self._attention = attention_of(self.loss.model)
        self.stepper([])
        self.shortcuts = self._suitable()
        """Each comes after those that it needs."""
        if "kernels" in self.shortcuts:
            self._kernels = fastest_kernels(self.loss.model, self.loss.runtime, training=True)

    def stepper(self, taken: Collection[Shortcut]) -> Stepper:
        """With none taken it computes each example alone, by the model's own layers and logits."""
        model, tier = self.loss.model, self.tier
        group = self.ranks.sequence_group if "sequence_parallel" in taken else None
        packed = "packed" in taken or group is not None
        use_kernels(model, self._kernels if "kernels" in taken else PLAIN)
        use_attention(model, self._attention, per_example=packed, in_blocks="causal_blocks" in taken)
        fuse(model, "fused_lora" in taken)
        if self.loss.runtime.unsloth_kernels:
            torch.compiler.set_stance("default" if "compiled" in taken else "force_eager")
        loss = replace(self.loss, fused_head="fused_head" in taken, packed=packed, sequence_group=group)
        stepper = Stepper(loss, ranks=self.ranks)
        if "workers" in taken:
            workers = 1 if stretches_positions(model, tier.max_seq_length) else self.memory.workers
            return replace(stepper, workers=workers, shares_prefix="shared_prefix" in taken)
        if not ("packed" in taken or "padded" in taken):
            return stepper
        if not tier.fast_path:
            return replace(stepper, batch_size=tier.batch_size)
        budget, capped = self.memory.token_budget, tier.batching == "auto" and not self.loss.runtime.on_gpu
        return replace(stepper, token_budget=min(budget, _CPU_BATCH_TOKENS) if capped else budget)

    def _suitable(self) -> list[Shortcut]:
        loss, tier, runtime = self.loss, self.tier, self.loss.runtime
        whole, in_cpu_fp32 = not self.ranks.sharded, not runtime.on_gpu and runtime.precision == "fp32"
        shares_passes = tier.batching != "per_example"
        if not tier.fast_path:
            return ["padded"] if shares_passes else []
        fused_head = whole and loss.with_fused_head().fused_head
        # Threads share one random state, so dropout would depend on their timing.
        workers = (
            whole and not runtime.on_gpu and tier.batching in ("auto", "per_example") and not loss.is_random()
        )
        workers = workers and not self.ranks.sequence_group
        full_attention = tier.method != "longlora"
        shares_prefix = workers and in_cpu_fp32 and fused_head and full_attention and not loss.router_loss
        shares_prefix = shares_prefix and not stretches_positions(loss.model, tier.max_seq_length)
        packs = whole and tier.task == "chat" and sees_whole_examples(loss.model, tier.max_seq_length)
        packs = packs and not stretches_positions(loss.model, tier.max_seq_length)
        suits: dict[Shortcut, bool] = {
            "kernels": bool(linear_attention_layers(loss.model)),
            "fused_head": fused_head,
            "fused_lora": whole and in_cpu_fp32 and tier.has_adapter,
            "causal_blocks": in_cpu_fp32 and fused_head and full_attention and self._attention == "sdpa",
            "workers": workers,
            "shared_prefix": shares_prefix and can_share(loss),
            "padded": shares_passes and not workers,
            "packed": packs and not workers and tier.batching in ("auto", "packed"),
            "sequence_parallel": self.ranks.sequence_group is not None,
            "compiled": runtime.unsloth_kernels,
        }
        return [shortcut for shortcut, suitable in suits.items() if suitable]


def describe(stepper: Stepper, tier: Tier) -> Json:
    """All that decides a step's rounding on one machine."""
    model, runtime = stepper.loss.model, stepper.loss.runtime
    return {
        "batching": _batching(stepper),
        "token_budget": stepper.token_budget,
        "threads": None if stepper.workers or runtime.on_gpu else runtime.threads,
        "fused_head": stepper.loss.fused_head,
        "shared_prefix": stepper.shares_prefix,
        "nf4_expanded": tier.quantized and is_expanded(model),
        "gradient_checkpointing": bool(model.is_gradient_checkpointing),
        "kernels": kernels_in_use(model),
    }


def _batching(stepper: Stepper) -> str:
    if stepper.workers:
        return f"each example alone and unpadded, on {stepper.workers} CPU workers"
    if group := stepper.loss.sequence_group:
        passes = "packed examples" if stepper.token_budget else "each example"
        return f"{passes} split over {group.size} ranks"
    if stepper.token_budget:
        return "packed examples" if stepper.loss.packed else "padded batches grouped by length"
    return f"padded batches of {stepper.batch_size}" if stepper.batch_size > 1 else "each example alone"
