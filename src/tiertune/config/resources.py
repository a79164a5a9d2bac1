"""A tier's `resources`: what a cluster is asked for."""

import signal

from pydantic import Field

from tiertune.config.section import Section

TIME_LIMIT_SIGNAL = signal.SIGURG
"""Slurm sends this to every process of a job whose `hours` are nearly over. Only the trainer heeds it,
whereas SIGTERM would also end the FUSE process through which Apptainer reads the image."""


class Resources(Section):
    gres: str | None = Field(
        "gpu",
        pattern=r"^\w+(:[A-Za-z][\w.]*)?$",
        description="Slurm's name for the `gpus`, such as `gpu:mi300x`. Null asks for none.",
    )
    cpus: int = Field(8, ge=1, description="CPU cores on each node.")
    memory_gb: float = Field(64, gt=0, description="Main memory on each node.")
    hours: float = Field(24, gt=0, description="The time limit of one job. Training goes on in the next.")
    partition: str | None = Field(None, description="Null is the cluster's default partition.")
