"""fp32 matrix multiplication by a frozen weight, in the library that is faster on this CPU."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from tiertune.chain.environment import describe_hardware


def times_frozen(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`."""
    frozen = not (weight.requires_grad and torch.is_grad_enabled()) and (
        bias is None or not bias.requires_grad
    )
    in_fp32 = rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if frozen and in_fp32 and rows.is_cpu and _prefers_onednn():
        product: Tensor = _InOneDnn.apply(rows, weight.detach(), bias)  # type: ignore[no-untyped-call]
        return product
    return torch.nn.functional.linear(rows, weight, bias)


@cache
def _prefers_onednn() -> bool:
    """torch's default is Intel's MKL, which gains little from AVX-512 on AMD's processors."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and "AMD" in describe_hardware()["cpu"] and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _InOneDnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *to_outputs: Tensor) -> tuple[Tensor, None, None]:
        return times_frozen(to_outputs[0], ctx.weight.T), None, None
