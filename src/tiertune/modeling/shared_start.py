"""The tokens that all prompts of a batch start with, such as a system prompt, read once."""

import inspect
from collections.abc import Sequence

import torch
from transformers import DynamicCache, DynamicLayer

from tiertune.modeling.architecture import Model, stretches_positions, text_model


def shared_start(model: Model, prompts: Sequence[Sequence[int]]) -> DynamicCache | None:
    """The cache of a left-padded batch's first columns, or None where they must be read row by row.

    A token's keys do not depend on the padding before it, so each row takes them from its own offset.
    """
    width, shortest = max(map(len, prompts)), min(map(len, prompts))
    starts = torch.tensor([prompt[: shortest - 1] for prompt in prompts])
    length = int((starts == starts[0]).all(0).cumprod(0).sum())
    if len(prompts) == 1 or not length or not _can_share(model, width):
        return None
    cache = DynamicCache()
    text_model(model)[1](input_ids=starts[:1, :length], past_key_values=cache, use_cache=True)
    padding = torch.tensor([width - len(prompt) for prompt in prompts])
    positions = (torch.arange(length) - padding[:, None]).clamp(min=0)
    return DynamicCache(
        tuple(states[0, :, positions].transpose(0, 1) for states in (keys, values))
        for keys, values, _ in cache
    )


def _can_share(model: Model, width: int) -> bool:
    """Every layer must keep each token's keys, and positions must be given and not counted in columns."""
    config, search = model.config, model.generation_config
    return (
        model.device.type == "cpu"
        and search.num_beams == 1
        and not config.is_encoder_decoder
        and getattr(config, "vision_config", None) is None
        and model._supports_default_dynamic_cache()
        and {"position_ids", "past_key_values"} <= inspect.signature(model.forward).parameters.keys()
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)
        and not stretches_positions(model, width + search.max_new_tokens)
    )
