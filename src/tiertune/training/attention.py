"""Which attention a step uses. In a packed row it runs on each example alone, and needs no mask."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tiertune.modeling.architecture import Model, text_model
from tiertune.modeling.batches import Boundaries
from tiertune.modeling.sequence_parallel import SequenceGroup
from tiertune.training import shifted_groups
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
    if hasattr(_config(model), shifted_groups.GROUP):
        name = "per_example_shifted_groups" if per_example else "shifted_groups"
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
    sequence_group: SequenceGroup | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise ValueError("This model makes a mask of its own.")
    heads = query.shape[1]
    if sequence_group:
        query, key, value = (_own_heads(sequence_group, each, heads) for each in (query, key, value))
        options["first_head"] = sequence_group.own_heads(heads).start
    examples = zip(*(torch.split(each, boundaries.lengths, 2) for each in (query, key, value)), strict=True)
    attended = torch.cat([attend(module, *example, None, **options)[0] for example in examples], 1)
    if sequence_group:
        attended = torch.unflatten(sequence_group.by_tokens(attended.flatten(2), heads), 2, (heads, -1))
    return attended, None


def _own_heads(group: SequenceGroup, operand: Tensor, query_heads: int) -> Tensor:
    """A key or value head whose query heads go to several ranks is sent to each."""
    _, heads, _, width = operand.shape
    sent = query_heads if query_heads % group.size else math.lcm(heads, group.size)
    stretch = operand.transpose(1, 2).repeat_interleave(sent // heads, 2).flatten(2)
    return torch.unflatten(group.by_heads(stretch, sent), 2, (-1, width)).transpose(1, 2)


AttentionInterface.register("causal_blocks", causal_blocks.attend)
AttentionMaskInterface.register("causal_blocks", causal_blocks.mask)
# transformers makes no mask for a name that has no function for one.
AttentionInterface.register("per_example", partial(_per_example, sdpa_attention_forward))
AttentionInterface.register("per_example_blocks", partial(_per_example, causal_blocks.attend))
AttentionInterface.register("shifted_groups", shifted_groups.attend)
AttentionInterface.register("per_example_shifted_groups", partial(_per_example, shifted_groups.attend))
