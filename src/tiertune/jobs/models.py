"""What a tier starts from: its base model, and any adapter that it goes on training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tiertune.chain.job import Job
from tiertune.chain.pins import read_pin
from tiertune.chain.seals import CHECKSUMS
from tiertune.chain.store import Request, stored_requests
from tiertune.config import Tier
from tiertune.config.descent import TierOutput, expanded
from tiertune.config.generation import Teacher
from tiertune.config.start_folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    METADATA,
    holds_adapter,
    recorded_settings,
)
from tiertune.config.starts import resolve_starts
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import Json, read_json
from tiertune.jobs.model_files import CARD, ModelFiles, is_notice, stated_licence
from tiertune.jobs.sealed_parents import SealedParent

if TYPE_CHECKING:
    from tiertune.jobs.training import Publish

TRIAL = ".trial"
"""Ends the name of a job that belongs to a tier's capped trial."""

MODEL = "model/"
"""Starts the role of each of the base model's files."""

START = "start/"
"""Starts the role of each file of the adapter that a tier goes on training."""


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
                f"A trial needs a cap. Run `tiertune train --tier {self.tier_name} --max-steps 10`."
            )
        return tier.model_copy(update={"max_steps": self.project.trial_steps})

    @property
    def base_model(self) -> "FetchModel":
        return FetchModel(self.project, self.tier_name)

    @property
    def start_adapter(self) -> Path | None:
        """The folder of the adapter that this tier goes on training."""
        parent = self._adapter_parent
        return parent.train.folder / "model" if parent else self.adapter_folder

    def start_needs(self) -> Sequence[Job]:
        """The jobs that make the starting model."""
        return [self.base_model, *filter(None, [self._adapter_parent])]

    def start_files(self) -> dict[str, Path]:
        """The starting model's files, under roles fit for a later job's `inputs`."""
        return self.base_model.model_files() | _adapter_files(self.start_adapter)

    def start_metadata(self) -> Json:
        """The `training_metadata.json` of the adapter that this tier goes on training, if it has one."""
        parent = self._adapter_parent
        folder = parent.folder if parent else self.adapter_folder
        return read_json(folder / METADATA) if folder and (folder / METADATA).is_file() else {}

    @property
    def start_folder(self) -> str | None:
        """`start_from`, unless a tier of this config makes it."""
        start, tiers = self.tier.start_from, self.project.config.tiers
        return None if not start or start in tiers or TierOutput.spelt(start, tiers) else start

    @property
    def adapter_folder(self) -> Path | None:
        start = self.start_folder
        return expanded(start) if start and start != self.tier.model else None

    def publish_of(self, tier_name: str) -> "Publish":
        from tiertune.jobs.training import Publish

        return Publish(self.project, tier_name)

    @property
    def _adapter_parent(self) -> "Publish | None":
        """A parent that is continued as an adapter is the one whose base this tier shares."""
        parent = self.project.config.tiers.get(start := self.tier.start_from or "")
        return self.publish_of(start) if parent and parent.model == self.tier.model else None


def _as_tier(name: str, teacher: Teacher) -> Tier:
    """An adapter names its base and its precision. Any other model is loaded unquantized."""
    if not holds_adapter(expanded(teacher.model)):
        return Tier(model=teacher.model, revision=teacher.revision, method="lora")
    folder = teacher.model if "/" in teacher.model else f"./{teacher.model}"  # Or it may name a tier.
    method = {} if recorded_settings(expanded(folder)) else {"method": "lora"}
    try:
        return Tier.model_validate(resolve_starts({name: {"start_from": folder} | method})[name])
    except ValueError as error:
        raise UserError(f"{name}: {str(error).removeprefix(f'tiers.{name}.start_from: ')}") from None


def start_of(fetched: Request) -> str:
    return str(fetched.settings.get("start_from", fetched.settings["model"]))


def starts_without_records(fetched: Request) -> bool:
    """Whether `fetch_model` was given a folder to start from that tiertune did not publish."""
    start = fetched.settings.get("start_from")
    kind = "model" if start == fetched.settings["model"] else "start"
    return start is not None and f"{kind}_records/{CHECKSUMS}" not in fetched.inputs


def _adapter_files(folder: Path | None) -> dict[str, Path]:
    return {START + name: folder / name for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)} if folder else {}


class ModelJob(TierJob):
    """A long job that loads the base model as it starts.

    The first release keyed it on strays too. Its builds and checkpoints keep those keys, and still answer.
    """

    def can_do_without(self, role: str) -> bool:
        return role.startswith((MODEL, START))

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
    """Pin and download a tier's base model, and take in the records of a folder that it starts from.

    The build is `model.json` and those records. The model's files stay where they are.
    """

    stage = "fetch_model"
    version = 3
    online = True

    @property
    def teacher(self) -> Teacher | None:
        """The model may be a generated source's, and no tier's."""
        return self.project.config.data.local_teachers.get(self.name)

    @property
    def tier_name(self) -> str:
        return self.name if self.teacher else super().tier_name

    @property
    def tier(self) -> Tier:
        return _as_tier(self.name, self.teacher) if self.teacher else super().tier

    @property
    def maker(self) -> Job | None:
        """The job whose build is the model, where that is another tier's."""
        from tiertune.jobs.export import Merge

        output = TierOutput.spelt(self.tier.model, self.project.config.tiers)
        if output is None:
            return None
        return Merge(self.project, output.tier) if output.part == "merged" else self.publish_of(output.tier)

    @property
    def is_local(self) -> bool:
        return self.maker is not None or Path(self.tier.model).expanduser().is_dir()

    @property
    def model_folder(self) -> Path:
        """Where the model can be loaded from, offline."""
        if self.maker:
            return self.maker.folder
        if self.is_local:
            return Path(self.tier.model).expanduser()
        fetched = list(map(Path, self.receipt.files))
        if not fetched or not all(path.exists() for path in fetched):
            raise UserError(f"Files of {self.tier.model} have gone since it was fetched. {RUN_AGAIN}")
        return fetched[0].parent

    @property
    def own_files(self) -> ModelFiles:
        return ModelFiles(self.model_folder, trust_remote_code=self.tier.trust_remote_code)

    def needs(self) -> Sequence[Job]:
        return [self.maker] if self.maker else []

    def settings(self) -> Json:
        named = {"model": self.tier.model} | ({"start_from": self.start_folder} if self.start_folder else {})
        if self.is_local:
            return named
        return named | {"revision": read_pin("models", self.tier.model, self.tier.revision)}

    def inputs(self) -> Mapping[str, Path]:
        files = self.model_files() if self.is_local else {}
        for path in files.values():
            if not path.is_file():
                raise UserError(f"tiers.{self.tier_name}.model: {path} is no file, or is a link to nothing.")
        if files:
            self.refuse_other_base(list(files.values()))
        for kind, parent in self.sealed_parents().items():
            files |= {f"{kind}_records/{path.name}": path for path in parent.files}
        return files | _adapter_files(self.adapter_folder)

    def sealed_parents(self) -> dict[str, SealedParent]:
        """The folders that the tier starts from which tiertune published, elsewhere or earlier."""
        model = self.model_folder if self.is_local and not self.maker else None
        folders = {"model": model, "start": self.adapter_folder}
        parents = {
            kind: SealedParent.read(path, self.project.digests) for kind, path in folders.items() if path
        }
        return {kind: parent for kind, parent in parents.items() if parent}

    def refuse_other_base(self, files: Sequence[Path]) -> None:
        """An adapter of ours records the weights that it was trained on."""
        parent = self.sealed_parents().get("start")
        if parent and not parent.was_trained_on(files, self.project.digests):
            raise UserError(
                f"tiers.{self.tier_name}.start_from: the adapter in {parent.folder} was trained on another "
                f"base than {self.tier.model}, whose weights are not those in its records. Set `model` and "
                "`revision` to that base."
            )

    def all_files(self) -> list[Path]:
        if self.maker:
            return sorted(self.maker.outputs().values())
        return sorted(self.model_folder.iterdir() if self.is_local else map(Path, self.receipt.files))

    def licence_card(self) -> dict[str, Path]:
        """Its card, under a role fit for a later job's `inputs`, if that states a licence."""
        cards = (path for path in self.all_files() if path.name == CARD and path.is_file())
        return {f"licence/{CARD}": path for path in cards if stated_licence(path)}

    def licence_files(self) -> dict[str, Path]:
        """Those that go wherever its weights go, under roles fit for a later job's `inputs`."""
        notices = (path for path in self.all_files() if is_notice(path.name) and path.name != CARD)
        return {f"licence/{path.name}": path for path in notices if path.is_file()}

    def model_files(self) -> dict[str, Path]:
        """The model's files, under roles fit for a later job's `inputs`."""
        own = self.own_files
        return {MODEL + path.name: path for path in self.all_files() if path.name in own}
