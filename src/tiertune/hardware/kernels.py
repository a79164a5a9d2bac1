"""Runs one fast kernel against plain torch: python -m tiertune.hardware.kernels NAME DEVICE."""

import json
import sys

import torch

from tiertune.modeling.delta_rule import fla_fault, relative_error
from tiertune.offline import go_offline

# bf16 keeps 8 bits, so sums of its products agree to about 1%. A wrong kernel is off by about 100%.
_TOLERANCE = 0.03


def four_bit(device: str) -> tuple[bool, str]:
    """One row and many, which take different kernels, against the weights that the CPU dequantises."""
    import bitsandbytes
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    weight = torch.randn(512, 1024).to(dtype)
    twin = dequantize_4bit(*quantize_4bit(weight.float(), blocksize=64, quant_type="nf4"))
    packed, state = quantize_4bit(weight.to(device), blocksize=64, quant_type="nf4")
    errors = []
    for rows in (1, 64):
        inputs = torch.randn(rows, 1024).to(dtype)
        product = bitsandbytes.matmul_4bit(inputs.to(device), packed.t(), quant_state=state)
        errors.append(relative_error(product, inputs.float() @ twin.T))
    if wrong := [error for error in errors if not error <= _TOLERANCE]:
        return (
            False,
            f"A 4-bit product differs from its dequantised twin by {wrong[0]:.1%}. Do not train here.",
        )
    return True, f"A 4-bit product is within {max(errors):.2%} of its dequantised twin."


def linear_attention(device: str) -> tuple[bool, str]:
    """fla's gated delta rule on packed examples, with the 9B's heads, as training checks it."""
    if fault := fla_fault((16, 128), (32, 128), torch.bfloat16, torch.device(device), True):
        return False, f"fla cannot be used, since {fault}. Qwen3.5 will be far slower."
    return True, "fla's linear attention gives plain torch's output and gradients."


if __name__ == "__main__":
    go_offline()
    torch.manual_seed(0)
    check = {"four_bit": four_bit, "linear_attention": linear_attention}[sys.argv[1]]
    print(json.dumps(check(sys.argv[2])))
