"""Adapters on a mixture's experts, computed so that several threads can use one model.

PEFT swaps the adapted weights into the experts' module for the length of each call, and keeps them for
the backward pass, which doubles the experts' memory. Here a call gets a copy of the module, and makes
the adapted weights again when it is differentiated.
"""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import ParamWrapper
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tiertune.modeling.architecture import Model


def use_shared_experts(model: Model) -> Model:
    for module in model.modules():
        if isinstance(module, ParamWrapper):
            module.forward = partial(_forward, module)
    return model


def adapted_stacks(wrapper: nn.Module) -> Iterator[tuple[str, ParamWrapper]]:
    """PEFT puts one wrapper around another for each adapted stack of a module."""
    while isinstance(wrapper, ParamWrapper):
        yield wrapper.parameter_name, wrapper
        wrapper = wrapper.base_layer


def _forward(wrapper: ParamWrapper, *inputs: Any, **options: Any) -> Any:
    if wrapper.disable_adapters:
        return wrapper.get_base_layer()(*inputs, **options)
    adapted = partial(_adapted, wrapper, **options)
    if not torch.is_grad_enabled():
        return adapted(*inputs)
    return checkpoint(adapted, *inputs, use_reentrant=False, preserve_rng_state=False)


def _adapted(wrapper: ParamWrapper, *inputs: Any, **options: Any) -> Any:
    experts = copy.copy(wrapper.get_base_layer())
    experts._parameters = experts._parameters | {name: _stack(each) for name, each in adapted_stacks(wrapper)}
    return experts.forward(*inputs, **options)


def _stack(wrapper: ParamWrapper) -> Tensor:
    left, right, scale = wrapper.get_delta_factors("default")
    return torch.baddbmm(wrapper.get_param(), left, right, alpha=scale)
