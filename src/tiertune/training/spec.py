"""Everything that a process needs to train a tier, in a form that can be handed to other ranks."""

from pathlib import Path

from pydantic import BaseModel

from tiertune.config import Tier


class TrainSpec(BaseModel, frozen=True):
    name: str
    tier: Tier
    """With `backend` and `precision` resolved."""
    seed: int
    model_folder: Path
    tokens: Path
    scratch: Path
    out: Path
    tracker_logs: Path
    scores: Path | None = None
    """The score stage's build, where the objective has one."""
    start_adapter: Path | None = None
    continues: Path | None = None
    """The finished build whose last checkpoint this run starts from."""
