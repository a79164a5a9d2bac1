"""Chooses how steps are computed, from the hardware and from checks on the model itself."""

from tiertune.config import Tier
from tiertune.files import Json
from tiertune.modeling.architecture import stretches_positions
from tiertune.modeling.losses import Loss
from tiertune.modeling.nf4 import is_expanded
from tiertune.training.attention import use_causal_blocks
from tiertune.training.fused import fuse
from tiertune.training.memory import Allowance
from tiertune.training.prefix import can_share
from tiertune.training.ranks import Ranks
from tiertune.training.step import Stepper

# Enough to keep a GPU busy. Beyond it, attention that masks rather than skips pays the square of the row.
_PACK_TOKENS = 4096
_CPU_BATCH_TOKENS = 2048


def choose_stepper(loss: Loss, tier: Tier, allowance: Allowance, ranks: Ranks) -> tuple[Stepper, str]:
    """The stepper, and how it batches and why, in words."""
    runtime = loss.runtime
    if not tier.fast_path:
        return Stepper(
            loss, tier.batch_size, ranks=ranks
        ), f"padded batches of {tier.batch_size}, as configured"
    budget = allowance.token_budget if runtime.on_gpu else min(allowance.token_budget, _CPU_BATCH_TOKENS)
    if ranks.sharded:
        return Stepper(
            loss, token_budget=budget, ranks=ranks
        ), "batches grouped by length, on a sharded model"

    loss = loss.with_fused_head()
    in_cpu_fp32 = not runtime.on_gpu and runtime.precision == "fp32"
    if in_cpu_fp32:
        fuse(loss.model)
        if loss.fused_head:
            use_causal_blocks(loss)
    # Threads share one random state, so dropout would depend on their timing.
    if not runtime.on_gpu and not loss.is_random():
        if stretches_positions(loss.model, tier.max_seq_length):
            why = "an example's length changes the model's position encoding"
            return Stepper(loss, workers=1, ranks=ranks), f"each example alone on one CPU worker, since {why}"
        shares_prefix = in_cpu_fp32 and loss.fused_head and can_share(loss)
        stepper = Stepper(loss, workers=allowance.workers, shares_prefix=shares_prefix, ranks=ranks)
        return stepper, f"each example alone and unpadded, on {allowance.workers} CPU workers"
    loss = loss.with_packing()
    if loss.packed:
        return Stepper(loss, token_budget=min(budget, _PACK_TOKENS), ranks=ranks), "packed examples"
    why = "packed examples leak into each other here" if tier.task == "chat" else "only chat can be packed"
    return Stepper(loss, token_budget=budget, ranks=ranks), f"batches grouped by length, since {why}"


def describe(stepper: Stepper, tier: Tier, batching: str) -> Json:
    model = stepper.loss.model
    return {
        "batching": batching,
        "token_budget": stepper.token_budget,
        "fused_head": stepper.loss.fused_head,
        "shared_prefix": stepper.shares_prefix,
        "nf4_expanded": tier.quantized and is_expanded(model),
        "gradient_checkpointing": bool(model.is_gradient_checkpointing),
    }
