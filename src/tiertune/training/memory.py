"""An estimate of a tier's memory from its shapes, and the way of computing a step that fits in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from torch import nn

from tiertune.config import Tier
from tiertune.modeling.architecture import (
    Model,
    expert_weights,
    patches_per_token,
    projections,
    text_layers,
    vision_layers,
    vision_tower,
)
from tiertune.modeling.device import Runtime
from tiertune.modeling.nf4 import expansion_fits
from tiertune.training.optim import OPTIMIZERS

_NF4_BYTES = 0.52
_LIBRARY_BYTES = 10**9
_USABLE_SHARE = 0.85
# Ranks that share examples also hold what they exchange, and cannot recover from running out of memory.
_SHARING_OVERHEAD = 1.3


@dataclass(frozen=True)
class Footprint:
    """Bytes on one rank."""

    parameters: int
    trained_parameters: int
    resident: int
    """Weights, gradients, optimizer state and the libraries themselves."""
    per_token: int
    per_token_checkpointed: int

    @classmethod
    def of(cls, skeleton: Model, tier: Tier, runtime: Runtime, image_share: float = 0) -> Self:
        """`image_share` of the tokens stand for images."""
        shapes = [tuple(module.weight.shape) for module in projections(skeleton).values()]  # type: ignore[arg-type]
        layers = max(1, len(text_layers(skeleton)))
        total, projected = skeleton.num_parameters(), sum(rows * columns for rows, columns in shapes)
        widths = sum(rows + columns for rows, columns in shapes)

        size = runtime.dtype.itemsize
        weights, trained = 4.0 * total, total
        if tier.has_adapter:
            in_experts = sum(len(stack) * sum(stack.shape[1:]) for stack in expert_weights(skeleton).values())
            in_tower = _widths(vision_tower(skeleton).values()) if tier.train_vision else 0
            trained = tier.lora_r * (widths + in_experts + in_tower)
            weights = size * total + 4 * trained
        embeddings = skeleton.get_input_embeddings().weight
        if tier.method == "longlora":
            trained += embeddings.numel()
            weights += (8 - size) * embeddings.numel()
        if tier.method == "lisa":
            trained = total - projected + projected * min(tier.lisa_layers, layers) // layers
        expands = tier.fast_path and expansion_fits(projected, runtime)
        if tier.quantized and not expands:
            weights -= (size - _NF4_BYTES) * projected
        held = weights + trained * (4 + OPTIMIZERS[tier.optimizer].state_bytes)
        shards = tier.ranks if tier.sharding == "fsdp" else 1

        # A layer keeps about as much as its projections read and write, and checkpointing only its input.
        per_token = int(1.25 * size * widths)
        checkpointed = size * embeddings.shape[1] * layers + 2 * per_token // layers
        if image_share:
            blocks = vision_layers(skeleton).values()
            tower = int(1.25 * size * _widths(blocks) * patches_per_token(skeleton) * image_share)
            # A frozen tower holds one layer's worth at a time, and checkpointing two and the inputs.
            layer = tower // max(1, len(blocks))
            per_token += tower if tier.train_vision else layer
            checkpointed += 3 * layer if tier.train_vision else layer
        logits = 0 if tier.fast_path and shards == 1 else 12 * embeddings.shape[0]
        share = min(1, _SHARING_OVERHEAD / tier.sequence_parallel)
        activations = (int((each + logits) * share) for each in (per_token, checkpointed))
        return cls(total, trained, int(held / shards) + _LIBRARY_BYTES, *activations)

    def least(self, tokens: int) -> int:
        """What one pass over so many tokens needs at the very least."""
        return self.resident + tokens * min(self.per_token, self.per_token_checkpointed)


def _widths(parts: Iterable[nn.Module]) -> int:
    linear = (each for part in parts for each in part.modules() if isinstance(each, nn.Linear))
    return sum(each.in_features + each.out_features for each in linear)


@dataclass(frozen=True)
class MemoryPlan:
    """What a step may hold at once."""

    checkpointing: bool
    token_budget: int
    workers: int

    @classmethod
    def choose(cls, footprint: Footprint, tier: Tier, runtime: Runtime, longest: int) -> Self:
        sharing = 1 if runtime.on_gpu else tier.gpus
        spare = int(_USABLE_SHARE * runtime.memory_bytes / sharing) - footprint.resident
        checkpointing = tier.gradient_checkpointing
        if checkpointing is None:
            checkpointing = longest * (1 if tier.fast_path else tier.batch_size) * footprint.per_token > spare
        per_token = footprint.per_token_checkpointed if checkpointing else footprint.per_token
        # Each worker also holds a gradient of its own, and one that waits to be added.
        workers = spare // (longest * per_token + 8 * footprint.trained_parameters)
        return cls(checkpointing, max(longest, spare // per_token), max(1, min(workers, runtime.threads)))
