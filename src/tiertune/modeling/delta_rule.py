"""The two operations of Qwen3.5's linear attention that look back, in forms that stop at a boundary.

Tensors are indexed by row, then token, then head or channel.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tiertune.modeling.batches import Boundaries

Operands = tuple[Tensor, ...]
"""Query, key, value, the log of the decay, and beta. Value heads may be a multiple of key heads."""

DeltaRule = Callable[[Operands, Boundaries | None, Tensor | None, bool], tuple[Tensor, Tensor | None]]
"""From the operands, the boundaries, the first state and whether to keep the last: the output, and that."""

# bf16 keeps 8 bits, so sums of its products agree to about 1%. A wrong kernel is off by about 100%.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.1}
_TUNING_LENGTHS = [2048, 1531, 1100, 700, 2000, 63, 750]


def shifted_convolution(inputs: Tensor, weight: Tensor, positions: Tensor | None) -> Tensor:
    """A causal depthwise convolution as one multiply-add for each tap, summed in fp32.

    ROCm's own searches for an algorithm at each new length, and knows no boundaries.
    """
    taps, length = weight.float().flip(-1).T.contiguous(), inputs.shape[1]
    padded = nn.functional.pad(inputs, (0, 0, len(taps) - 1, 0))
    total = inputs * taps[0]
    for back in range(1, len(taps)):
        earlier = padded.narrow(1, len(taps) - 1 - back, length)
        if positions is not None:
            earlier = earlier * (positions >= back)[:, None]
        total = torch.addcmul(total, earlier, taps[back])
    return total.to(inputs.dtype)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def in_torch(
    operands: Operands, boundaries: Boundaries | None, state: Tensor | None, keep_state: bool
) -> tuple[Tensor, Tensor | None]:
    """transformers' own, started anew for each example."""
    if boundaries:
        examples = zip(*(torch.split(operand, boundaries.lengths, 1) for operand in operands), strict=True)
        return torch.cat([in_torch(example, None, None, False)[0] for example in examples], 1), None
    from transformers.models.qwen3_5 import modeling_qwen3_5 as library

    query, key, value, decay, beta = operands
    query, key = (each.repeat_interleave(value.shape[2] // key.shape[2], 2) for each in (query, key))
    one_token = value.shape[1] == 1
    rule = library.torch_recurrent_gated_delta_rule if one_token else library.torch_chunk_gated_delta_rule
    # Its wrapper would call fla wherever that is installed.
    return _call(inspect.unwrap(rule), (query, key, value, decay, beta), state, keep_state)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def in_fla(
    operands: Operands, boundaries: Boundaries | None, state: Tensor | None, keep_state: bool
) -> tuple[Tensor, Tensor | None]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

    if boundaries:
        offsets = {"cu_seqlens": boundaries.offsets, "cu_seqlens_cpu": boundaries.offsets_on_host}
        return _call(chunk_gated_delta_rule, operands, None, False, **offsets)
    decodes = operands[0].shape[1] == 1 and not torch.is_grad_enabled()
    rule = fused_recurrent_gated_delta_rule if decodes else chunk_gated_delta_rule
    return _call(rule, operands, state, keep_state)


def _call(
    rule: Any, operands: Operands, state: Tensor | None, keep_state: bool, **options: Tensor
) -> tuple[Tensor, Tensor | None]:
    query, key, value, decay, beta = operands
    output, last_state = rule(
        *(query, key, value),
        g=decay,
        beta=beta,
        initial_state=state,
        output_final_state=keep_state,
        use_qk_l2norm_in_kernel=True,
        **options,
    )
    return output, last_state


@cache
def fla_fault(
    keys: tuple[int, int], values: tuple[int, int], dtype: torch.dtype, device: torch.device, training: bool
) -> str | None:
    """Why fla cannot be used for so many key and value heads of these widths, or None.

    It runs each call that the model will make, at a real length: fla tunes a kernel on its first call only.
    """
    random = torch.Generator(device).manual_seed(0)

    def operands(rows: int, length: int) -> Operands:
        shapes = (keys, keys, values, values[:1], values[:1])
        *rest, decay, beta = (torch.randn(rows, length, *s, generator=random, device=device) for s in shapes)
        # A slow decay, so that a state which crosses a boundary shows.
        drawn = (*(each.to(dtype) for each in rest), -decay.abs() / 50, beta.sigmoid().to(dtype))
        return tuple(each.requires_grad_(training) for each in drawn)

    def results(rule: DeltaRule, given: Operands, boundaries: Boundaries | None) -> list[Tensor]:
        output, _ = rule(given, boundaries, None, False)
        if training:
            return [output, *torch.autograd.grad(output, given, given[2].detach())]
        state = rule(given, None, None, True)[1]
        return [output, rule(tuple(each[:, :1] for each in given), None, state, True)[0]]

    calls: list[tuple[Operands, Boundaries | None]] = [(operands(2, max(_TUNING_LENGTHS)), None)]
    if training:
        calls.insert(0, (operands(1, sum(_TUNING_LENGTHS)), Boundaries.of(_TUNING_LENGTHS, device)))
    try:
        with torch.set_grad_enabled(training):
            errors = [
                relative_error(found, expected)
                for call in calls
                for found, expected in zip(results(in_fla, *call), results(in_torch, *call), strict=True)
            ]
    except Exception as error:  # Triton's compilers and the drivers each have errors of their own.
        return f"its kernels do not run ({type(error).__name__}: {' '.join(str(error).split())[:200]})"
    wrong = [error for error in errors if not error <= _TOLERANCES[dtype]]
    return f"its results differ from plain torch's by {wrong[0]:.2%}" if wrong else None


def relative_error(found: Tensor, expected: Tensor) -> float:
    found, expected = found.detach().to(expected.device).float(), expected.detach().float()
    return float((found - expected).norm() / expected.norm())
