"""What passes between the command and the ranks that train the steps again."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tiertune.replay.stretches import Stretch
from tiertune.training.spec import TrainSpec


class ReplaySpec(BaseModel, frozen=True):
    train: TrainSpec
    stretches: list[Stretch]
    """The last ends in the published weights."""
    checkpoints: dict[int, Path]
    """Those that the stretches start from, pass or end in."""
    digests: Path
    published: Path


class Comparison(BaseModel, frozen=True):
    step: int
    of: Literal["metrics", "weights", "checkpoint", "published"]
    same: bool
    distance: float | None = None
    """Of the loss or the weights, relative to the recorded ones. A digest gives none."""


class Outcome(BaseModel):
    comparisons: list[Comparison] = []
    unlike: list[str] = []
    """How the steps were computed otherwise than they had been."""
    model_files: list[str] = []
