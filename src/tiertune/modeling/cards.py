"""The GPUs that a machine has, as their drivers tell it, whether or not torch can use them."""

import os
from contextlib import suppress
from pathlib import Path

import torch

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")

Version = tuple[int, ...]


def amd_architectures(topology: Path) -> set[Version]:
    """Each GPU's real architecture. HSA_OVERRIDE_GFX_VERSION fools `rocminfo` and torch."""
    found: set[Version] = set()
    for path in topology.glob("*/properties"):
        # A container may not read the nodes of GPUs that it was not given.
        with suppress(OSError):
            properties = dict(
                line.split(maxsplit=1) for line in path.read_text(encoding="ascii").splitlines()
            )
            if number := int(properties.get("gfx_target_version", 0)):
                found.add((number // 10000, number // 100 % 100, number % 100))
    return found


def unusable_card(dev: Path = Path("/dev"), topology: Path = TOPOLOGY) -> str | None:
    """For a machine where torch sees no GPU: what stands in the way, if there is one and none hid it."""
    hidden = any(os.environ.get(f"{name}_VISIBLE_DEVICES") in ("", "-1") for name in ("CUDA", "HIP", "ROCR"))
    if hidden or os.environ.get("TIERTUNE_IMAGE_FLAVOUR") == "cpu":
        return None
    build = f"torch {torch.__version__}"
    if any(dev.glob("nvidia[0-9]*")):
        if torch.version.cuda:
            return (
                f"This machine has an NVIDIA GPU that {build} cannot use. That build needs a driver for CUDA "
                f"{torch.version.cuda}; `nvidia-smi` shows the driver's version."
            )
        return f"This machine has an NVIDIA GPU, and {build} is not a CUDA build. Install one."
    cards = amd_architectures(topology)
    if torch.version.hip and (cards or (dev / "kfd").exists()):
        return (
            f"This machine has an AMD GPU that {build} cannot use. This user needs /dev/kfd and /dev/dri: "
            "join the video and render groups, and give a container both devices."
        )
    # The driver also lists the graphics inside a laptop's processor, so only Instinct cards count here.
    if any(card in ((9, 0, 8), (9, 0, 10)) or (9, 4) <= card < (10,) for card in cards):
        return f"This machine has an AMD GPU, and {build} is not a ROCm build. Use the ROCm image."
    return None
