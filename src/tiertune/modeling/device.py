"""What a tier's `auto` settings come to on this machine. Importing this leaves transformers unimported."""

import os
import resource
import sys
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil
import torch

from tiertune.chain.environment import describe_hardware, usable_cores
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.modeling.cards import unusable_card

Backend = Literal["unsloth", "transformers"]
Precision = Literal["bf16", "fp32"]

# Families that Unsloth has kernels for. `auto` leaves any other to transformers.
_UNSLOTH_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_5", "qwen3_5_text", "gemma2", "phi3")

# The GPU libraries read these when they start.
_REPEATABLE = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "FLASH_ATTENTION_DETERMINISTIC": "1",
    "PYTORCH_TUNABLEOP_ENABLED": "0",
    "ROCBLAS_DEFAULT_ATOMICS_MODE": "0",
}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: Precision
    backend: Backend
    threads: int

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def device_name(self) -> str:
        return str(torch.cuda.get_device_name(self.device) if self.on_gpu else describe_hardware()["cpu"])

    @property
    def unsloth_kernels(self) -> bool:
        return self.on_gpu and self.backend == "unsloth"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def memory_bytes(self) -> int:
        """All of it, not what is free, so that a resumed run makes the choices that it made before.

        `reproduce` sets the variable, to make those of the recorded machine.
        """
        if recorded := os.environ.get("TIERTUNE_MEMORY_BYTES"):
            return int(recorded)
        return torch.cuda.get_device_properties(self.device).total_memory if self.on_gpu else _host_memory()

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def choose_runtime(tier: Tier, model_type: str | None = None) -> Runtime:
    """What was asked for and is missing is an error, never a substitute."""
    for name, value in _REPEATABLE.items():
        os.environ.setdefault(name, value)
    on_gpu = torch.cuda.is_available()
    if not on_gpu:
        if tier.resources.gres and (obstacle := unusable_card()):
            raise UserError(f"{obstacle} To run on the CPU instead, set CUDA_VISIBLE_DEVICES=-1.")
        # Wherever Triton is installed, transformers would hand fla the CPU's tensors.
        sys.modules.setdefault("fla", None)  # type: ignore[arg-type]
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
    precision = _precision(tier, on_gpu)
    backend: Backend = "transformers"
    if tier.backend == "unsloth" or (tier.backend == "auto" and on_gpu and _suits_unsloth(tier, model_type)):
        backend = "unsloth"
    cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    return Runtime(device, precision, backend, tier.threads or cores)


def peak_memory_bytes(on_gpu: bool) -> int:
    if on_gpu:
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _precision(tier: Tier, on_gpu: bool) -> Precision:
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    if tier.precision == "auto":
        return "bf16" if has_bf16 else "fp32"
    if tier.precision == "bf16" and on_gpu and not has_bf16:
        raise UserError(
            f"`precision: bf16` is set, and the {torch.cuda.get_device_name()} has none. Use fp32."
        )
    return tier.precision


def _suits_unsloth(tier: Tier, model_type: str | None) -> bool:
    return (
        find_spec("unsloth") is not None
        and model_type in _UNSLOTH_FAMILIES
        and tier.task == "chat"
        and not tier.use_dora
        and tier.sequence_parallel == 1
        and tier.method in ("qlora", "lora")
        and tier.fast_path
        and _precision(tier, on_gpu=True) == "bf16"
    )


def _host_memory() -> int:
    """A container may be allowed less than the machine has."""
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text(encoding="ascii")))
    return min(limits)
