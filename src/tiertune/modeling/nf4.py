"""The 4-bit base of QLoRA."""

from typing import Any

import torch
from torch import nn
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
    from bitsandbytes.functional import dequantize_4bit
    from bitsandbytes.nn import Linear4bit

_EXPANDED_SHARE = 0.35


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


def _own_linear_class(layer: nn.Module) -> str | None:
    kinds = (type(module) for module in layer.modules() if isinstance(module, nn.Linear))
    return next((kind.__name__ for kind in kinds if kind is not nn.Linear), None)


def expand_if_it_fits(model: Model, runtime: Runtime) -> None:
    """Replace each NF4 layer by the values that it stands for, once instead of at every product."""
    layers = {name: module for name, module in model.named_modules() if isinstance(module, Linear4bit)}
    if not expansion_fits(sum(layer.in_features * layer.out_features for layer in layers.values()), runtime):
        return
    for name in list(layers):
        layer = layers.pop(name)
        weight = dequantize_4bit(layer.weight.data, layer.weight.quant_state).to(runtime.dtype)
        with torch.device("meta"):
            plain = nn.Linear(layer.in_features, layer.out_features, bias=False)
        plain.weight = nn.Parameter(weight.view(plain.weight.shape), requires_grad=False)
        plain.bias = layer.bias
        model.set_submodule(name, plain)


def expansion_fits(parameters: int, runtime: Runtime) -> bool:
    return parameters * runtime.dtype.itemsize <= _EXPANDED_SHARE * runtime.memory_bytes


def is_expanded(model: Model) -> bool:
    return not any(isinstance(module, Linear4bit) for module in model.modules())
