"""A project as one run sees it. Its folder is the working directory, and every path is relative to that."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tiertune.chain.digests import Digests
from tiertune.config import Config
from tiertune.config.secrets import split_secrets, with_addresses
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import read_json, sha256_json, write_json

RESULTS = Path("results")
STORE = RESULTS / "store"
RUN_LOCK = STORE / "run.lock"
SCRATCH = Path(".snakemake/tiertune")
"""Caches and locks, which can be lost without harm."""
SNAPSHOT = "TIERTUNE_SNAPSHOT"
"""The variable in which the workflow tells its jobs where its copy of the config is."""


@dataclass(frozen=True, eq=False)
class Project:
    config: Config
    trial_steps: int | None = None
    image_digest: str | None = None
    digests: Digests = field(default_factory=lambda: Digests(SCRATCH / "digests.json"))

    def write_snapshot(self, path: Path) -> None:
        """Jobs read this and not `config.yaml`, which its owner may edit during a run of days.

        A kill leaves the file behind, so the secrets of addresses reach the jobs through the environment.
        """
        config, secrets = split_secrets(self.config.model_dump(mode="json", exclude_unset=True))
        os.environ.update({_variable(path, key): address for key, address in secrets.items()})
        write_json(
            path, {"config": config, "trial_steps": self.trial_steps, "image_digest": self.image_digest}
        )

    @classmethod
    def read_snapshot(cls, path: Path) -> Self:
        if not path.exists():
            raise UserError(f"{path}, this run's copy of the config, is gone. {RUN_AGAIN}")
        snapshot = read_json(path)
        config = with_addresses(snapshot.pop("config"), lambda key: os.environ.get(_variable(path, key)))
        return cls(Config.model_validate(config), **snapshot)


def _variable(snapshot: Path, key: str) -> str:
    return f"TIERTUNE_URL_{sha256_json([snapshot.name, key])[:16].upper()}"
