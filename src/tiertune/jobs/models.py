"""The base model of a tier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.pins import read_pin
from tiertune.chain.store import Request, stored_requests
from tiertune.config import Tier
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import Json
from tiertune.jobs.model_files import ModelFiles

TRIAL = ".trial"
"""Ends the name of a job that belongs to a tier's capped trial."""

MODEL = "model/"
"""Starts the role of each of the base model's files."""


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

    @property
    def start_adapter(self) -> Path | None:
        """The folder of the adapter that this tier goes on training."""
        return None

    def start_needs(self) -> Sequence[Job]:
        """The jobs that make the starting model."""
        return [self.base_model]

    def start_files(self) -> dict[str, Path]:
        """The starting model's files, under roles fit for a later job's `inputs`."""
        return self.base_model.model_files()


class ModelJob(TierJob):
    """A long job that loads the base model as it starts.

    The first release keyed it on strays too. Its builds and checkpoints keep those keys, and still answer.
    """

    def can_do_without(self, role: str) -> bool:
        return role.startswith(MODEL)

    def request(self, found: Json | None = None) -> Request:
        wanted = super().request(found)
        if wanted.folder.exists():
            return wanted
        alike = [one for one in self._with_strays(wanted) if self.without_strays(one) == wanted]
        finished = (one for one in alike if one.folder.exists())
        begun = (one for one in (wanted, *alike) if one.unfinished.exists())
        return next(finished, None) or next(begun, wanted)

    def without_strays(self, request: Request) -> Request:
        own = self.base_model.own_files
        inputs = request.inputs.items()
        kept = {
            role: digest for role, digest in inputs if not role.startswith(MODEL) or Path(role).name in own
        }
        return replace(request, inputs=kept)

    def _with_strays(self, wanted: Request) -> Iterator[Request]:
        """Unfinished work has no record of its request, but `fetch_model` has one of the folder's files."""
        yield from stored_requests(self.stage)
        for fetched in stored_requests(FetchModel.stage):
            files = {MODEL + name: digest for name, digest in fetched.found["files"].items()}
            yield replace(wanted, inputs=wanted.inputs | files)


class FetchModel(TierJob):
    """Pin and download a tier's base model. The build is `model.json`; the files stay where they are."""

    stage = "fetch_model"
    version = 2
    online = True

    @property
    def is_local(self) -> bool:
        return Path(self.tier.model).expanduser().is_dir()

    @property
    def model_folder(self) -> Path:
        """Where the model can be loaded from, offline."""
        if self.is_local:
            return Path(self.tier.model).expanduser()
        fetched = list(map(Path, self.receipt.files))
        if not fetched or not all(path.exists() for path in fetched):
            raise UserError(f"Files of {self.tier.model} have gone since it was fetched. {RUN_AGAIN}")
        return fetched[0].parent

    @property
    def own_files(self) -> ModelFiles:
        return ModelFiles(self.model_folder, trust_remote_code=self.tier.trust_remote_code)

    def settings(self) -> Json:
        if self.is_local:
            return {"model": self.tier.model}
        return {"model": self.tier.model, "revision": read_pin("models", self.tier.model, self.tier.revision)}

    def inputs(self) -> Mapping[str, Path]:
        files = self.model_files() if self.is_local else {}
        for path in files.values():
            if not path.is_file():
                raise UserError(f"tiers.{self.tier_name}.model: {path} is no file, or is a link to nothing.")
        return files

    def all_files(self) -> list[Path]:
        return sorted(self.model_folder.iterdir() if self.is_local else map(Path, self.receipt.files))

    def model_files(self) -> dict[str, Path]:
        """The model's files, under roles fit for a later job's `inputs`."""
        own = self.own_files
        return {MODEL + path.name: path for path in self.all_files() if path.name in own}
