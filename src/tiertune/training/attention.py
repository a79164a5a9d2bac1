"""Which attention a step uses. In a packed row it runs on each example alone, and needs no mask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tiertune.modeling.architecture import Model, text_model
from tiertune.modeling.batches import Boundaries
from tiertune.training.cpu import causal_blocks


def attention_of(model: Model) -> str:
    name: str = _config(model)._attn_implementation
    return name


def sees_whole_examples(model: Model, longest: int) -> bool:
    """Whether causal attention over an example needs no mask. A window shorter than the example does."""
    windows = (getattr(_config(model), name, None) for name in ("sliding_window", "attention_chunk_size"))
    return attention_of(model) != "eager" and all(not window or window >= longest for window in windows)


def use_attention(model: Model, own: str, *, per_example: bool, in_blocks: bool) -> None:
    """`own` is what the model was loaded with."""
    name = "causal_blocks" if in_blocks else own
    if per_example:
        name = "per_example_blocks" if in_blocks else "per_example"
    if name != attention_of(model):
        _config(model)._attn_implementation = name


def _config(model: Model) -> Any:
    return text_model(model)[1].config


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _per_example(
    attend: Callable[..., Any],
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    boundaries: Boundaries,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise ValueError("This model makes a mask of its own.")
    examples = zip(*(torch.split(each, boundaries.lengths, 2) for each in (query, key, value)), strict=True)
    return torch.cat([attend(module, *example, None, **options)[0] for example in examples], 1), None


AttentionInterface.register("causal_blocks", causal_blocks.attend)
AttentionMaskInterface.register("causal_blocks", causal_blocks.mask)
# transformers makes no mask for a name that has no function for one.
AttentionInterface.register("per_example", partial(_per_example, sdpa_attention_forward))
AttentionInterface.register("per_example_blocks", partial(_per_example, causal_blocks.attend))
