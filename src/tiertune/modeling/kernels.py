"""Qwen3.5's linear-attention layers with kernels of our choosing, whichever library loaded the model.

transformers and Unsloth each pick theirs on import, say nothing when they fall back, and let packed
examples leak into each other.
"""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.accelerate import force_accelerate_hooks

from tiertune.modeling import delta_rule
from tiertune.modeling.architecture import Model
from tiertune.modeling.batches import Boundaries
from tiertune.modeling.device import Runtime
from tiertune.modeling.sequence_parallel import SequenceGroup

log = logging.getLogger(__name__)

_LAYERS = ("Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")


@dataclass(frozen=True)
class Kernels:
    """Under the names that the record gives them."""

    convolution: str
    delta_rule: str


PLAIN = Kernels("conv1d", "torch")
"""The operations that transformers defines the layer by. They cannot be packed."""


def linear_attention_layers(model: Model) -> list[Any]:
    return [each for each in model.modules() if type(each).__name__ in _LAYERS and each.activation == "silu"]


def fastest_kernels(model: Model, runtime: Runtime, *, training: bool = False) -> Kernels:
    layers = linear_attention_layers(model)
    if layers and runtime.on_gpu:
        keys, values = (
            (layers[0].num_k_heads, layers[0].head_k_dim),
            (layers[0].num_v_heads, layers[0].head_v_dim),
        )
        fault = delta_rule.fla_fault(keys, values, runtime.dtype, runtime.device, training)
        if fault is None:
            return Kernels("shifted", "fla")
        log.warning(
            "fla is not used, since %s. Linear attention falls back to plain torch, which transformers puts "
            "at over ten times slower on a GPU.",
            fault,
        )
    return Kernels("shifted", "torch")


def use_kernels(model: Model, kernels: Kernels) -> Model:
    for layer in linear_attention_layers(model):
        layer.kernels = kernels
        # accelerate keeps the forward of a layer that it has offloaded under another name.
        setattr(
            layer, "_old_forward" if hasattr(layer, "_old_forward") else "forward", partial(_forward, layer)
        )
    return model


def kernels_in_use(model: Model) -> dict[str, str]:
    layers = linear_attention_layers(model)
    attention = {"attention": model.config.get_text_config()._attn_implementation}
    return attention | (vars(layers[0].kernels) if layers else {})


@force_accelerate_hooks("conv1d")  # type: ignore[untyped-decorator]
def _forward(
    layer: Any,
    hidden_states: Tensor,
    cache_params: Any = None,
    attention_mask: Tensor | None = None,
    boundaries: Boundaries | None = None,
    sequence_group: SequenceGroup | None = None,
    **_: Any,
) -> Tensor:
    if attention_mask is not None:
        hidden_states = hidden_states * attention_mask[..., None].to(hidden_states.dtype)
    cached, number = cache_params is not None, layer.layer_idx
    continues = cached and cache_params.has_previous_state(number, state_idx=0)

    mixed = layer.in_proj_qkv(hidden_states)
    if cached:
        mixed = cache_params.update_conv_state(mixed.mT, number, conv_kernel_size=layer.conv_kernel_size).mT
    rate = nn.functional.softplus(layer.in_proj_a(hidden_states).float() + layer.dt_bias)
    gates = [-layer.A_log.float().exp() * rate, layer.in_proj_b(hidden_states).sigmoid()]
    weight, widths = layer.conv1d.weight, [layer.key_dim, layer.key_dim, layer.value_dim]
    if sequence_group:
        gates = [sequence_group.by_heads(each, layer.num_k_heads) for each in gates]
        mixed, weight, widths = _own_channels(sequence_group, layer.num_k_heads, mixed, weight, widths)

    mixed = _convolve(layer.kernels, mixed, weight, boundaries)[:, -gates[0].shape[1] :]
    query, key, value = torch.split(mixed, widths, -1)
    operands = (
        torch.unflatten(query, -1, (-1, layer.head_k_dim)),
        torch.unflatten(key, -1, (-1, layer.head_k_dim)),
        torch.unflatten(value, -1, (-1, layer.head_v_dim)),
        *gates,
    )

    rule = delta_rule.in_fla if layer.kernels.delta_rule == "fla" else delta_rule.in_torch
    state = cache_params.layers[number].recurrent_states[0] if continues else None
    read, state = rule(operands, boundaries, state, cached)
    if cached:
        cache_params.update_recurrent_state(state, number)
    if sequence_group:
        read = sequence_group.by_tokens(read.flatten(2), layer.num_k_heads)

    gate = layer.in_proj_z(hidden_states)
    gated = layer.norm(read.reshape(-1, layer.head_v_dim), gate.reshape(-1, layer.head_v_dim))
    output: Tensor = layer.out_proj(gated.view_as(gate))
    return output


def _own_channels(
    group: SequenceGroup, heads: int, mixed: Tensor, weight: Tensor, widths: list[int]
) -> tuple[Tensor, Tensor, list[int]]:
    """A key head takes its value heads along, and their part of the convolution, which mixes no channels."""
    own = group.own_heads(heads)
    channels = [group.by_heads(each, heads) for each in torch.split(mixed, widths, -1)]
    taps = [torch.cat(each.chunk(heads)[own.start : own.stop]) for each in torch.split(weight, widths)]
    return torch.cat(channels, -1), torch.cat(taps), list(map(len, taps))


def _convolve(kernels: Kernels, mixed: Tensor, weight: Tensor, boundaries: Boundaries | None) -> Tensor:
    if kernels.convolution == "shifted":
        mixed = delta_rule.shifted_convolution(
            mixed, weight[:, 0], boundaries.positions if boundaries else None
        )
    else:
        wide = torch.conv1d(
            mixed.mT.to(weight.dtype), weight, padding=weight.shape[-1] - 1, groups=len(weight)
        )
        mixed = wide[..., : mixed.shape[1]].mT.to(mixed.dtype)
    return nn.functional.silu(mixed)
