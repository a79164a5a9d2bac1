"""Causal attention for short examples on a CPU, which skips the half that the mask would hide.

torch's CPU kernel works in blocks of 512 keys, so for a short example it computes the whole square, and
then again for the gradient. Where there are more keys than queries, the queries are the last tokens.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

_BLOCK_TOKENS = 64
# The probabilities are kept for the gradient, and grow with the square of the length.
_LONGEST_TOKENS = 1024


def mask(**options: Any) -> Tensor | None:
    """None for the plain causal mask, which transformers would spell out after earlier keys."""
    plain = options.get("mask_function") is causal_mask_function and options.get("attention_mask") is None
    return None if plain and options.get("allow_is_causal_skip", True) else sdpa_mask(**options)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    if attention_mask is not None or not options.get("is_causal", getattr(module, "is_causal", True)):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    batch, heads, length, width = query.shape
    plain = not options.get("dropout") and options.get("position_bias") is None
    if not (plain and batch == 1 and key.shape[2] <= _LONGEST_TOKENS):
        # torch's kernel takes the queries for the first tokens, so blank ones stand in for those.
        query = nn.functional.pad(query, (0, 0, key.shape[2] - length, 0))
        return sdpa_attention_forward(module, query, key, value, None, **options)[0][:, -length:], None

    # The heads that share a key head become further rows of one product, token by token.
    queries = query.reshape(key.shape[1], -1, length, width).transpose(1, 2).contiguous()
    scale = options.get("scaling") or width**-0.5
    attended = _Blocks.apply(queries, key.squeeze(0) * scale, value.squeeze(0))  # type: ignore[no-untyped-call]
    return attended.transpose(0, 1).reshape(1, length, heads, -1).contiguous(), None


class _Blocks(torch.autograd.Function):
    """Queries are (key head, token, head that shares it, width); keys and values lack the third."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        future = torch.full((_BLOCK_TOKENS, _BLOCK_TOKENS), -torch.inf).triu(1)
        future = future.repeat_interleave(queries.shape[2], dim=0)
        attended, probabilities = [], []
        for block, seen in _blocks(queries, keys.shape[1]):
            scores, tokens = block @ keys[:, :seen].mT, block.shape[1] // queries.shape[2]
            scores[..., -tokens:] += future[: block.shape[1], :tokens]
            probabilities.append(torch.softmax(scores, -1, out=scores))
            attended.append(scores @ values[:, :seen])
        ctx.save_for_backward(queries, keys, values, *probabilities)
        return torch.cat(attended, dim=1).view(*queries.shape[:3], -1)

    @staticmethod
    def backward(ctx: Any, *to_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values, *probabilities = ctx.saved_tensors
        to_queries, to_keys, to_values = [], torch.zeros_like(keys), torch.zeros_like(values)
        for (block, seen), (to_block, _), weights in zip(
            _blocks(queries, keys.shape[1]), _blocks(to_outputs[0], keys.shape[1]), probabilities, strict=True
        ):
            to_weights = to_block @ values[:, :seen].mT
            to_scores = torch._softmax_backward_data(to_weights, weights, -1, weights.dtype)
            to_queries.append(to_scores @ keys[:, :seen])
            to_keys[:, :seen].baddbmm_(to_scores.mT, block)
            to_values[:, :seen].baddbmm_(weights.mT, to_block)
        return torch.cat(to_queries, dim=1).view_as(queries), to_keys, to_values


def _blocks(rows: Tensor, keys: int) -> Iterator[tuple[Tensor, int]]:
    """Each block of tokens as a matrix for each key head, and how many keys its last token sees."""
    seen = keys - rows.shape[1]
    for block in torch.split(rows, _BLOCK_TOKENS, dim=1):
        seen += block.shape[1]
        yield block.flatten(1, 2), seen
