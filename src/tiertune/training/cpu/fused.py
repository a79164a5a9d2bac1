"""LoRA's multiplications without PEFT's casts and extra passes over the output."""

from functools import partial

from peft.tuners import lora
from torch import Tensor, nn

from tiertune.modeling.architecture import Model
from tiertune.modeling.matmul import times_frozen


def fuse(model: Model, on: bool) -> None:
    for module in model.modules():
        if getattr(vars(module).get("forward"), "func", None) is _lora:
            del module.forward
        plain = (
            type(module) is lora.Linear and type(module.base_layer) is nn.Linear and not module.lora_variant
        )
        if on and plain and isinstance(module.lora_dropout["default"], nn.Identity):
            module.forward = partial(_lora, module)


def use_faster_multiplication(model: Model) -> None:
    """For a model that is only run."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = partial(times_frozen, weight=module.weight, bias=module.bias)  # type: ignore[method-assign]


def _lora(layer: lora.Linear, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    outputs = times_frozen(rows, layer.base_layer.weight, layer.base_layer.bias)
    return outputs.addmm_(rows @ down.T, up.T, alpha=layer.scaling["default"]).view(*inputs.shape[:-1], -1)
