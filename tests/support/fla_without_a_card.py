"""Our calls of fla with no GPU: `interpret`, or `compile CARD VALUE_HEADS...`. Triton must be on the path.

Each needs a process of its own, since Triton reads its mode when a kernel is defined.
"""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

if sys.argv[1] == "interpret":
    os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from tiertune.modeling import delta_rule
from tiertune.modeling.batches import Boundaries

CPU = torch.device("cpu")
# With the shared memory that a block may use, in bytes.
CARDS = {"gfx942": (GPUTarget("hip", "gfx942", 64), 65536), "sm_90": (GPUTarget("cuda", 90, 32), 232448)}


class Counter(int):
    """A compiled loop counts in a tensor, which fla casts. The interpreter's counts in a Python int."""

    def to(self, _):
        return self


def interpret():
    """Our check of fla against transformers' rule, and the same with the boundaries withheld from fla."""
    import_module("fla.ops.gated_delta_rule")
    for name, module in sys.modules.items():
        if name.startswith(("fla.ops.common.", "fla.ops.gated_delta_rule.")):
            module.range = lambda *bounds: map(Counter, range(*bounds))
    Autotuner._bench = lambda *_, **__: [0.0]
    delta_rule._TUNING_LENGTHS = [70, 1, 63, 64, 130]
    check = delta_rule.fla_fault.__wrapped__
    found = {
        name: check((1, 32), (2, 32), torch.float32, CPU, training)
        for name, training in (("training", True), ("generation", False))
    }
    sound = delta_rule.in_fla
    delta_rule.in_fla = lambda operands, _, *rest: sound(operands, None, *rest)
    return found | {"unbounded": check((1, 32), (2, 32), torch.float32, CPU, True)}


def compile_for(card):
    """Every kernel of a packed step and of generation, in the first config that fits the card."""
    target, shared_bytes = CARDS[card]
    properties = {"max_shared_mem": shared_bytes, "multiprocessor_count": 132, "max_num_regs": 65536}
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_active_torch_device=lambda: CPU,
            get_benchmarker=lambda: None,
            utils=SimpleNamespace(get_device_properties=lambda _: properties),
        )
    )
    torch.cuda.get_device_name = lambda *_: "NVIDIA H100" if card == "sm_90" else "AMD Instinct MI300X"
    torch.cuda.get_device_capability = lambda *_: (9, 0) if card == "sm_90" else (9, 4)
    torch.cuda.device_count = lambda: 1
    compiled, launch = {}, JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        binary = launch(kernel, *arguments, warmup=True, **options)
        if binary.metadata.shared > shared_bytes:
            raise triton.OutOfResources(binary.metadata.shared, shared_bytes, "shared memory")
        compiled[kernel.fn.__name__] = len(binary.asm["hsaco" if card == "gfx942" else "cubin"])

    def first_that_fits(tuner, *arguments, **options):
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        for config in tuner.prune_configs(options):
            with suppress(triton.OutOfResources):
                return tuner.fn.run(*arguments, **options, **config.all_kwargs())
        raise AssertionError(f"No config of {tuner.base_fn.__name__} fits {card}.")

    JITFunction.run, Autotuner.run = compile_only, first_that_fits
    import_module("fla.ops.gated_delta_rule")
    for value_heads in map(int, sys.argv[3:]):
        shapes = ((16, 128), (16, 128), (value_heads, 128), (value_heads,), (value_heads,))
        types = (torch.bfloat16,) * 3 + (torch.float32, torch.bfloat16)
        operands = [
            torch.zeros(1, 200, *s, dtype=t, requires_grad=True) for s, t in zip(shapes, types, strict=True)
        ]
        delta_rule.in_fla(operands, Boundaries.of([70, 130], CPU), None, False)[0].sum().backward()
        with torch.no_grad():
            state = delta_rule.in_fla(operands, None, None, True)[1]
            delta_rule.in_fla([each[:, :1] for each in operands], None, state, True)
    return compiled


if __name__ == "__main__":
    print(json.dumps(interpret() if sys.argv[1] == "interpret" else compile_for(sys.argv[2])))
