"""The 4-bit base of QLoRA."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig
from transformers.quantizers.base import get_keys_to_not_convert

from tiertune.errors import UserError
from tiertune.modeling.architecture import (
    Model,
    bypassed,
    expert_weights,
    new_head,
    projections,
    routers,
    text_layers,
)
from tiertune.modeling.compiling import compiling_on_first_call
from tiertune.modeling.device import Runtime

with compiling_on_first_call():
    from bitsandbytes.functional import QuantState, dequantize_4bit, dequantize_blockwise
    from bitsandbytes.nn import Linear4bit

log = logging.getLogger(__name__)

_EXPANDED_SHARE = 0.35
_PROBE_ROWS = 64


def nf4_config(runtime: Runtime, shapes: Model, *, classifier: bool) -> Any:
    """transformers spares only a model's last layer, and a head that is trained whole cannot be 4-bit."""
    spared = [*routers(shapes), *(new_head(shapes) if classifier else ())]
    # Mamba multiplies by this weight itself, on every device.
    spared += [name for name in bypassed(shapes) if name.endswith(".dt_proj")]
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=runtime.dtype,
        llm_int8_skip_modules=sorted({*get_keys_to_not_convert(shapes), *spared}) if spared else None,
    )


def describe_nf4(shapes: Model) -> str:
    """What is 4-bit under QLoRA. bitsandbytes has no form for stacks of experts."""
    experts = sum(stack.numel() for stack in expert_weights(shapes).values())
    if not experts:
        return "nf4, double-quantized"
    quantized = sum(module.get_parameter("weight").numel() for module in projections(shapes).values())
    return (
        f"nf4, double-quantized, for {quantized / (quantized + experts):.0%} of the layers' weights; "
        "the experts are not quantized"
    )


def confirm_nf4(model: Model) -> None:
    """A loader may fall back to 16 bits without failing, which would train against another base."""
    for name, layer in text_layers(model).items():
        quantized = [module for module in layer.modules() if isinstance(module, Linear4bit)]
        states = [getattr(module.weight, "quant_state", None) for module in quantized]
        if not states and (own := _own_linear_class(layer)):
            raise UserError(f"bitsandbytes cannot quantize this model's {own} layers. Set `method: lora`.")
        if not states or any(state is None or state.quant_type != "nf4" for state in states):
            raise UserError(
                f"`method: qlora` needs NF4 weights, and {name} was not loaded so. Run "
                "`python -m bitsandbytes` to see whether it works on this device, or set `method: lora`."
            )
        for module in quantized:
            # On such CPUs an eval pass repacks the weights, and spoils every later gradient.
            module.support_avx512bf16_for_cpu = False
    _expand_what_is_misread(model)


def _expand_what_is_misread(model: Model) -> None:
    """With AVX-512, bitsandbytes 0.50 takes each row to start a block, and so gives it another's scales."""
    layers = _nf4_layers(model)
    by_width = {layer.in_features: layer for layer in layers.values()}
    misread = {width for width, layer in by_width.items() if not _is_read_rightly(layer)}
    for name, layer in layers.items():
        if layer.in_features in misread:
            _replace(model, name, _plain_values(layer.weight.data, layer.weight.quant_state))
    if misread:
        log.info(
            "bitsandbytes expands NF4 wrongly on this device for layers with %s inputs. Those layers hold "
            "their right values unpacked, which takes more memory.",
            " or ".join(map(str, sorted(misread))),
        )


def _is_read_rightly(layer: Any) -> bool:
    """On random rows of its width. Its own could have scales so alike that a wrong one would not show."""
    own, device, random = layer.weight.quant_state, layer.weight.device, torch.Generator().manual_seed(0)
    shape = torch.Size([_PROBE_ROWS, layer.in_features])
    packed = torch.randint(256, (shape.numel() // 2, 1), generator=random, dtype=torch.uint8).to(device)
    scales = 1 + torch.rand(-(-shape.numel() // own.blocksize), generator=random).to(device)
    state = QuantState(scales, shape, own.code, own.blocksize, own.quant_type, own.dtype)
    return torch.allclose(dequantize_4bit(packed, state), _plain_values(packed, state), rtol=0.01)


def _plain_values(packed: Tensor, state: Any) -> Tensor:
    """A byte holds two codes, and each block of codes has a scale, wherever the rows end."""
    scales = dequantize_blockwise(state.absmax, state.state2) + state.offset if state.nested else state.absmax
    pairs, count = packed.view(torch.uint8).flatten().int(), state.shape.numel()
    codes = torch.stack([pairs >> 4, pairs & 15], 1).flatten()[:count]
    values: Tensor = state.code[codes] * scales.repeat_interleave(state.blocksize)[:count]
    return values.view(state.shape).to(state.dtype)


def _own_linear_class(layer: nn.Module) -> str | None:
    kinds = (type(module) for module in layer.modules() if isinstance(module, nn.Linear))
    return next((kind.__name__ for kind in kinds if kind is not nn.Linear), None)


def expand_if_it_fits(model: Model, runtime: Runtime) -> None:
    """Replace each NF4 layer by the values that it stands for, once instead of at every product."""
    layers = _nf4_layers(model)
    if not expansion_fits(sum(layer.in_features * layer.out_features for layer in layers.values()), runtime):
        return
    for name in list(layers):
        weight = layers.pop(name).weight
        _replace(model, name, dequantize_4bit(weight.data, weight.quant_state).to(runtime.dtype))


def _nf4_layers(model: Model) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Linear4bit)}


def _replace(model: Model, name: str, values: Tensor) -> None:
    layer = model.get_submodule(name)
    with torch.device("meta"):
        plain = nn.Linear(layer.in_features, layer.out_features, bias=False)
    plain.weight = nn.Parameter(values.view(plain.weight.shape), requires_grad=False)
    plain.bias = layer.bias
    model.set_submodule(name, plain)


def expansion_fits(parameters: int, runtime: Runtime) -> bool:
    return parameters * runtime.dtype.itemsize <= _EXPANDED_SHARE * runtime.memory_bytes


def is_expanded(model: Model) -> bool:
    return not _nf4_layers(model)
