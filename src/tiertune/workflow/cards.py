"""Gives each job that runs a model its own GPUs, so that tiers can train side by side.

A job starts as: python -m tiertune.workflow.cards VARIABLE SLOTS COUNT COMMAND...
"""

import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from tiertune.chain.locks import lock
from tiertune.chain.project import SCRATCH

_CUDA = "CUDA_VISIBLE_DEVICES"
_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_POLL_SECONDS = 1


@dataclass(frozen=True)
class Cards:
    """The GPUs that jobs may share out, as `variable` names them. ROCm reads CUDA's variable too."""

    variable: str = _CUDA
    names: tuple[str, ...] = ()

    @classmethod
    def here(cls, topology: Path = _TOPOLOGY, dev: Path = Path("/dev")) -> Self:
        """Without importing torch. Unlike cards are not shared out unasked: one may only drive a screen."""
        for variable in ("HIP_VISIBLE_DEVICES", _CUDA):
            if variable in os.environ:
                return cls(variable, _listed_in(variable))
        if "ROCR_VISIBLE_DEVICES" in os.environ:
            count = len(_listed_in("ROCR_VISIBLE_DEVICES"))
        else:
            kinds = _nvidia_kinds() or _amd_kinds(topology, dev)
            count = len(kinds) if len(set(kinds)) == 1 else 0
        return cls(_CUDA, tuple(map(str, range(count))))

    def prefix(self, python: str, count: int, at_once: int) -> list[str]:
        """What gives a command `count` cards. With more jobs `at_once` than cards, jobs share them."""
        if at_once < 2 or not count < len(self.names):
            return []
        slots = [self.names[slot % len(self.names)] for slot in range(max(at_once, len(self.names)))]
        return [python, "-P", "-m", __name__, self.variable, ",".join(slots), str(count)]


def _listed_in(variable: str) -> tuple[str, ...]:
    names = (name.strip() for name in os.environ[variable].split(","))
    return tuple(dict.fromkeys(name for name in names if name not in ("", "-1")))


def _nvidia_kinds() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=name,mig.mode.current", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        kinds = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
        # The slices of a card in MIG mode have no plain index.
        return [] if "Enabled" in kinds else kinds.splitlines()
    return []


def _amd_kinds(topology: Path, dev: Path) -> list[str]:
    """A container may see all of its host's cards in the topology, and has the device files of its own."""
    kinds = []
    for path in topology.glob("*/properties"):
        with suppress(OSError):
            node = dict(line.split(maxsplit=1) for line in path.read_text(encoding="ascii").splitlines())
            device = dev / f"dri/renderD{node.get('drm_render_minor')}"
            if int(node.get("gfx_target_version", 0)) and os.access(device, os.R_OK | os.W_OK):
                kinds.append(node["gfx_target_version"])
    return kinds


def _take(slots: list[str], count: int) -> dict[str, IO[bytes]]:
    """All of them or none, so that two jobs never each hold what the other waits for."""
    held: dict[str, IO[bytes]] = {}
    for slot, card in enumerate(slots):
        path = SCRATCH / "cards" / f"{platform.node()}-{slot}.lock"
        if card not in held and (file := lock(path, wait=False)):
            held[card] = file
            if len(held) == count:
                return held
    for file in held.values():
        file.close()
    return {}


def _run_on_free_cards(variable: str, slots: str, count: str, *command: str) -> None:
    """Snakemake starts no more jobs than there are slots, but a killed run's job may still hold one."""
    if not (held := _take(slots.split(","), int(count))):
        print("Waiting for a GPU that another job holds.", file=sys.stderr)
    while not held:
        time.sleep(_POLL_SECONDS)
        held = _take(slots.split(","), int(count))
    for file in held.values():
        os.set_inheritable(file.fileno(), True)
    os.execvpe(command[0], command, os.environ | {variable: ",".join(held)})


if __name__ == "__main__":
    _run_on_free_cards(*sys.argv[1:])
