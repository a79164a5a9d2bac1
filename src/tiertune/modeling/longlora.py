"""LongLoRA's side of a model: rotary positions stretched over `max_seq_length`, and what it trains whole."""

import math
from typing import Any

from torch import nn

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import Json

POSITIONS = "positions.json"
"""Beside a LongLoRA adapter: what to set in its base's config."""

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def stretch_positions(config: Any, tier: Tier) -> None:
    """Divide positions by the least whole number that brings `max_seq_length` within the model's context."""
    if obstacle := _obstacle(config, tier.max_seq_length):
        raise UserError(f"`method: longlora` does not suit {tier.model}: {obstacle}. Set `method: lora`.")
    factor = math.ceil(tier.max_seq_length / config.max_position_embeddings)
    if factor > 1:
        config.rope_parameters = config.rope_parameters | {"rope_type": "linear", "factor": float(factor)}
        config.max_position_embeddings *= factor


def positions_of(config: Any) -> Json:
    return {name: getattr(config, name) for name in ("max_position_embeddings", "rope_parameters")}


def embeddings_and_norms(model: Any) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if module is model.get_input_embeddings() or type(module).__name__.endswith("RMSNorm")
    }


def _obstacle(config: Any, length: int) -> str | None:
    if "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or ()):
        return "it has layers of linear attention, which have neither groups to shift nor positions to scale"
    if config.model_type not in _FAMILIES:
        return f"its architecture is {config.model_type}, and not one of {', '.join(_FAMILIES)}"
    if (window := getattr(config, "sliding_window", None)) and window < length:
        return f"its attention sees only the last {window} tokens, fewer than `max_seq_length`"
    scaling = config.rope_parameters["rope_type"]
    if scaling != "default" and length > config.max_position_embeddings:
        return f"its positions are already scaled ({scaling}), to {config.max_position_embeddings} tokens"
    return None
