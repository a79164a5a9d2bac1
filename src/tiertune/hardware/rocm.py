"""Whether an AMD GPU, the override, torch and the kernels suit each other."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from tiertune.findings import Finding
from tiertune.modeling.cards import TOPOLOGY, Version, amd_architectures

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def findings(topology: Path = TOPOLOGY) -> list[Finding]:
    """Empty on a machine that has neither an AMD GPU nor a ROCm build of torch."""
    cards = amd_architectures(topology)
    if not cards and not torch.version.hip:
        return []
    found = [check_override(cards, os.environ.get(OVERRIDE))]
    if not torch.version.hip:
        return [*found, Finding(False, f"torch {torch.__version__} is not a HIP build. Use the ROCm image.")]
    found.append(Finding(True, f"torch {torch.__version__} is built for HIP {torch.version.hip}."))
    if not torch.cuda.is_available():
        problem = (
            "torch sees no GPU. This user needs /dev/kfd and /dev/dri: join the video and render groups."
        )
        return [*found, Finding(False, problem)]
    return [*found, check_kernel("four_bit", "cuda"), check_kernel("linear_attention", "cuda")]


def check_override(cards: set[Version], override: str | None) -> Finding:
    if not cards:
        return Finding(False, "The amdgpu driver lists no GPU. Load it, and give a container /dev/kfd.")
    names = ", ".join("gfx{}{:x}{:x}".format(*card) for card in sorted(cards))
    if not override:
        return Finding(True, f"The GPU is {names}, and {OVERRIDE} is not set.")
    spelt = sorted(".".join(map(str, card)) for card in cards)
    if spelt == [override]:
        return Finding(True, f"The GPU is {names}, as {OVERRIDE}={override} says.")
    remedy = f"Set it to {spelt[0]}" if len(spelt) == 1 else "Unset it"
    return Finding(
        False,
        f"The GPU is {names}, but {OVERRIDE}={override} selects other kernels. {remedy} "
        f"(for Apptainer, through APPTAINERENV_{OVERRIDE}).",
    )


def check_kernel(name: str, device: str) -> Finding:
    """In a process of its own: a wrong kernel can abort it."""
    command = [sys.executable, "-P", "-m", "tiertune.hardware.kernels", name, device]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return Finding(*json.loads(done.stdout.splitlines()[-1]))
    cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    return Finding(False, f"The {name.replace('_', '-')} kernels do not run: {cause}")
