"""The model in production: a `final/` folder of any release or project, as the rival of each tier."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.chain.digests import Digests
from tiertune.chain.project import RESULTS
from tiertune.chain.repair import first_fault
from tiertune.chain.seals import PROVENANCE, head_of, read_checksums, statement_files
from tiertune.chain.store import Damaged, Statement
from tiertune.config import Config, Tier
from tiertune.config.descent import TierOutput, expanded
from tiertune.config.start_folders import METADATA
from tiertune.errors import UserError
from tiertune.files import read_json
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import MODEL, FetchModel, starts_without_records
from tiertune.jobs.training import Publish, Train

ROLE = "production/"
"""Starts the role of each of its files among a job's inputs."""

_KEY = "evaluation.production"
_ENCODING = "encode/encoding.json"
_TRAINED_IDS = "trained_ids.txt"


@dataclass(frozen=True)
class ProductionModel:
    folder: Path
    statements: dict[str, Statement]
    name: str
    """Of the job that published it."""

    @classmethod
    def named_in(cls, config: Config) -> Self | None:
        if config.evaluation.production is None:
            return None
        folder = expanded(str(config.evaluation.production))
        if TierOutput.at(str(folder), config.tiers):
            raise UserError(f"{_KEY}: the next training replaces {folder}. Name a copy outside results/.")
        if not folder.is_dir():
            raise UserError(f"{_KEY}: there is no folder {folder}. Put it back, or remove that key.")
        try:
            statements = {path.stem: Statement.read(path) for path in statement_files(folder)}
        except Damaged as error:
            raise UserError(f"{_KEY}: {error}. Copy the folder again.") from None
        head = head_of(statements, read_checksums(folder).items()) if statements else ""
        stage, _, name = head.partition(".")
        if stage != Publish.stage or f"{Train.stage}.{name}" not in statements:
            raise UserError(f"{_KEY}: {folder} is not a tier's final/ folder with its {PROVENANCE}/.")
        return cls(folder, statements, name)

    @property
    def tier(self) -> Tier:
        return Tier.model_validate(self._published.config["tiers"][self.name.partition(".")[0]])

    def answers_like(self, tier: Tier) -> bool:
        def kind(one: Tier) -> str | None:
            return (one.problem_type or "single_label") if one.task == "classification" else None

        return kind(self.tier) == kind(tier)

    def tier_beside(self, tier: Tier) -> Tier:
        """Its settings for answering in `tier`'s job. Whose code may run is not for a record to say."""
        local = {key: getattr(tier, key) for key in ("trust_remote_code", "threads", "resources")}
        asked = {"objective": "sft", "train_on": "last_response"} if self.tier.objective == "dpo" else {}
        return self.tier.model_copy(update=local | asked)

    def base_folder(self, nearby: Path, tier: Tier, digests: Digests) -> Path | None:
        """The folder that holds what its adapter was trained on, or None for a whole model."""
        if not self.tier.has_adapter:
            return None
        for folder in (nearby, *self._base_candidates()):
            if (folder / "config.json").is_file() and not first_fault(self._base(folder, tier), digests):
                return folder
        model, revision = self.tier.model, read_json(self.folder / METADATA)["model_revision"]
        way_out = f"Run `hf download {model} --revision {revision}`." if revision else "Put that folder back."
        raise UserError(f"{_KEY}: its base model, {model}, is not here as it was trained on. {way_out}")

    def files(self, base: Path | None, tier: Tier, digests: Digests) -> dict[str, Path]:
        """All that loading it reads, under roles fit for a job's `inputs`."""
        recorded = self._published.subjects
        own = {self.folder / name: digest for name, digest in recorded.items() if name != "README.md"}
        if fault := first_fault(own, digests):
            raise UserError(f"{_KEY}: {fault}. Copy the folder again.")
        files = {path.name: path for path in own} | self._records() | self._encoding_file(digests)
        files |= {f"base/{path.name}": path for path in (self._base(base, tier) if base else ())}
        return {ROLE + role: path for role, path in files.items()}

    def outputs(self, digests: Digests) -> tuple[list[str], int | None]:
        """Its classes, and the size to which its embeddings grew."""
        [path] = self._encoding_file(digests).values() or [self.folder / METADATA]
        recorded = read_json(path)
        return recorded.get("classes") or [], recorded.get("vocabulary_size")

    def trained_id_files(self, digests: Digests) -> tuple[dict[str, Path], bool]:
        """The lists of the rows that it and its ancestors were trained on, and whether all are here."""
        found = {
            f"{ROLE}{label}/{_TRAINED_IDS}": self._stored(place, digest, digests)
            for label, (place, digest) in self._trained_ids().items()
        }
        fetched = (one.request for one in self.statements.values() if one.request.stage == FetchModel.stage)
        complete = all(found.values()) and not any(map(starts_without_records, fetched))
        return {role: path for role, path in found.items() if path}, complete

    def places(self) -> list[Path]:
        """Wherever a file that it needs may be, beside its own folder."""
        stored = (self._train.places[_ENCODING], *(place for place, _ in self._trained_ids().values()))
        return [*self._base_candidates(), *(path for place in stored for path in self._located(place))]

    @property
    def _published(self) -> Statement:
        return self.statements[f"{Publish.stage}.{self.name}"]

    @property
    def _train(self) -> Statement:
        return self.statements[f"{Train.stage}.{self.name}"]

    def _records(self) -> dict[str, Path]:
        return {f"{PROVENANCE}/{path.name}": path for path in statement_files(self.folder)}

    def _trained_ids(self) -> dict[str, tuple[Path, str]]:
        return {
            label: (one.request.folder / _TRAINED_IDS, one.subjects[_TRAINED_IDS])
            for label, one in self.statements.items()
            if one.request.stage == Train.stage
        }

    def _encoding_file(self, digests: Digests) -> dict[str, Path]:
        """The first release kept a classifier's classes only in its store."""
        if self.tier.task != "classification" or read_json(self.folder / METADATA).get("classes"):
            return {}
        place = self._train.places[_ENCODING]
        if path := self._stored(place, self._train.request.inputs[_ENCODING], digests):
            return {path.name: path}
        raise UserError(f"{_KEY}: its classes are in {place} of the project that made it. Name it there.")

    def _base(self, folder: Path, tier: Tier) -> dict[Path, str]:
        """The first release recorded strays too."""
        own = ModelFiles(folder, trust_remote_code=tier.trust_remote_code)
        inputs = self._train.request.inputs
        names = (role.removeprefix(MODEL) for role in inputs if role.startswith(MODEL))
        return {folder / name: inputs[MODEL + name] for name in names if name in own}

    def _base_candidates(self) -> Iterator[Path]:
        from huggingface_hub.constants import HF_HUB_CACHE

        recorded = self._train.places[f"{MODEL}config.json"].parent
        yield from self._located(recorded)
        yield from self._located(expanded(self.tier.model))
        if recorded.parent.name == "snapshots":  # In the Hub's cache, perhaps on another machine.
            yield Path(HF_HUB_CACHE, *recorded.parts[-3:])

    def _stored(self, place: Path, digest: str, digests: Digests) -> Path | None:
        return next((path for path in self._located(place) if digests.holds(path, digest)), None)

    def _located(self, recorded: Path) -> list[Path]:
        """A recorded path, from the project that the folder lies in and from this one."""
        results = self.folder.parent.parent
        if recorded.is_relative_to(RESULTS):
            return [results / recorded.relative_to(RESULTS), recorded]
        return [results.parent / recorded, recorded]
