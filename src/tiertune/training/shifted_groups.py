"""LongLoRA's attention in training: a token sees only the earlier ones of its group.

In the second half of the heads the groups are shifted by half their length, which lets neighbours meet. The
paper rolls the tokens, so that the first half-group joins the last and sees the future. Here it stays alone.
A token's group follows from its position, whatever the example's length or its neighbours in a pass.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

GROUP = "shifted_group_tokens"
"""The attribute of a model's config that turns this on."""

_GROUPS = 4


def group_tokens(max_seq_length: int) -> int:
    return 2 * math.ceil(max_seq_length / _GROUPS / 2)


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    first_head: int = 0,
    **options: Any,
) -> tuple[Tensor, None]:
    """Rows hold one example each, with any padding after it. A rank's heads may start at `first_head`."""
    if not module.training:
        return sdpa_attention_forward(module, query, key, value, None, **options)[0], None
    group, heads, length = getattr(module.config, GROUP), query.shape[1], query.shape[2]
    key, value = (each.repeat_interleave(heads // each.shape[1], 1) for each in (key, value))
    unshifted = min(max(module.config.num_attention_heads // 2 - first_head, 0), heads)
    settings = {"dropout_p": options.get("dropout", 0.0), "scale": options.get("scaling")}
    causal = partial(nn.functional.scaled_dot_product_attention, is_causal=True, **settings)

    def in_groups(chosen: slice, first_end: int) -> Tensor:
        ends = list(range(first_end, length, group))
        groups = zip(*(each[:, chosen].tensor_split(ends, 2) for each in (query, key, value)), strict=True)
        return torch.cat([causal(*each) for each in groups], 2).transpose(1, 2)

    halves = ((slice(0, unshifted), group), (slice(unshifted, heads), group // 2))
    attended = [in_groups(chosen, end) for chosen, end in halves if chosen.start < chosen.stop]
    return torch.cat(attended, 2), None
