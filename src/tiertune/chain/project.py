"""A project as one run sees it. Its folder is the working directory, and every path is relative to that."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tiertune.chain.digests import Digests
from tiertune.config import Config
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import read_json, write_json

RESULTS = Path("results")
STORE = RESULTS / "store"
RUN_LOCK = STORE / "run.lock"
SCRATCH = Path(".snakemake/tiertune")
"""Caches and locks, which can be lost without harm."""


@dataclass(frozen=True, eq=False)
class Project:
    config: Config
    trial_steps: int | None = None
    image_digest: str | None = None
    digests: Digests = field(default_factory=lambda: Digests(SCRATCH / "digests.json"))

    def write_snapshot(self, path: Path) -> None:
        """Jobs read this and not `config.yaml`, which its owner may edit during a run of days."""
        config = self.config.model_dump(mode="json", exclude_unset=True)
        write_json(
            path, {"config": config, "trial_steps": self.trial_steps, "image_digest": self.image_digest}
        )

    @classmethod
    def read_snapshot(cls, path: Path) -> Self:
        if not path.exists():
            raise UserError(f"{path}, this run's copy of the config, is gone. {RUN_AGAIN}")
        snapshot = read_json(path)
        return cls(Config.model_validate(snapshot.pop("config")), **snapshot)
