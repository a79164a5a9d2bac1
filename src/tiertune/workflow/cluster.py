"""What a tier asks of Slurm, under the resource names of Snakemake's executor plugin."""

import math
import os
import socket

from tiertune.config import Tier
from tiertune.config.resources import TIME_LIMIT_SIGNAL

RESOURCES = (
    *("cpus_per_task", "mem_mb", "runtime", "slurm_partition"),
    *("gres", "nodes", "mpi", "tasks", "tasks_per_gpu"),
)

_FIRST_PORT, _PORTS = 20000, 10000
_SECONDS_TO_SAVE = 600


def nodes(stage: str, tier: Tier) -> int:
    return tier.nodes if stage == "train" else 1


def gpus(stage: str, tier: Tier) -> int:
    """On each node."""
    return tier.gpus if stage == "train" else 1


def resources(stage: str, tier: Tier) -> dict[str, int | str | None]:
    asked = tier.resources
    single: dict[str, int | str | None] = {
        "cpus_per_task": asked.cpus,
        "mem_mb": math.ceil(asked.memory_gb * 1024),
        "runtime": math.ceil(asked.hours * 60),
        "slurm_partition": asked.partition,
        "gres": asked.gres and f"{asked.gres}:{gpus(stage, tier)}",
    }
    if nodes(stage, tier) == 1:
        return single
    # `mpi` makes the plugin leave srun to us. It would otherwise read `tasks` as tasks per GPU.
    return single | {"nodes": tier.nodes, "tasks": tier.nodes, "mpi": "srun", "tasks_per_gpu": 0}


def warning_before_time_limit(minutes: int) -> str:
    """The sbatch option that has the trainer save in time. A short job keeps most of its time for work."""
    return f"--signal={TIME_LIMIT_SIGNAL.name.removeprefix('SIG')}@{min(_SECONDS_TO_SAVE, minutes * 60 // 5)}"


def on_every_node(tier: Tier) -> list[str]:
    """A prefix that starts a command once on each node of this job, whose first node is this one."""
    port = _FIRST_PORT + int(os.environ["SLURM_JOB_ID"]) % _PORTS
    return [
        *("env", f"MASTER_ADDR={socket.gethostname()}", f"MASTER_PORT={port}"),
        *("srun", f"--nodes={tier.nodes}", f"--ntasks={tier.nodes}", "--ntasks-per-node=1"),
        *(f"--cpus-per-task={tier.resources.cpus}", "--kill-on-bad-exit"),
    ]
