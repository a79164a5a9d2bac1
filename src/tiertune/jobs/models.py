"""The base model of a tier."""

from collections.abc import Mapping
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.pins import read_pin
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import Json

TRIAL = ".trial"
"""Ends the name of a job that belongs to a tier's capped trial."""

WEIGHT_SUFFIXES = (".safetensors", ".bin")
SMALL_FILE_SUFFIXES = (".json", ".jinja", ".model", ".txt", ".tiktoken", ".py")


class TierJob(Job):
    @property
    def tier_name(self) -> str:
        return self.project.config.tier_name(self.name.removesuffix(TRIAL))

    @property
    def tier(self) -> Tier:
        tier = self.project.config.tiers[self.tier_name]
        if not self.name.endswith(TRIAL):
            return tier
        if self.project.trial_steps is None:
            raise UserError(
                f"A trial needs a cap. Run `tiertune train --tier {self.tier_name} --max_steps 10`."
            )
        return tier.model_copy(update={"max_steps": self.project.trial_steps})

    @property
    def base_model(self) -> "FetchModel":
        return FetchModel(self.project, self.tier_name)


class FetchModel(TierJob):
    """Pin and download a tier's base model. The build is `model.json`; the files stay where they are."""

    stage = "fetch_model"
    version = 1
    online = True

    @property
    def is_local(self) -> bool:
        return Path(self.tier.model).expanduser().is_dir()

    @property
    def model_folder(self) -> Path:
        """Where the model can be loaded from, offline."""
        if self.is_local:
            return Path(self.tier.model).expanduser()
        return Path(next(iter(self.receipt.files))).parent

    def settings(self) -> Json:
        if self.is_local:
            return {"model": self.tier.model}
        return {"model": self.tier.model, "revision": read_pin("models", self.tier.model, self.tier.revision)}

    def inputs(self) -> Mapping[str, Path]:
        return self.model_files() if self.is_local else {}

    def all_files(self) -> list[Path]:
        return sorted(self.model_folder.iterdir() if self.is_local else map(Path, self.receipt.files))

    def model_files(self, *, weights: bool = True) -> dict[str, Path]:
        """The model's files, under roles fit for a later job's `inputs`."""
        suffixes = SMALL_FILE_SUFFIXES + (WEIGHT_SUFFIXES if weights else ())
        return {f"model/{path.name}": path for path in self.all_files() if path.suffix in suffixes}
