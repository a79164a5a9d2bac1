"""A tier's `final/`, read by its own records. They count over a config that was edited since."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.digests import Digests
from tiertune.chain.job import WHOLE_BUILD
from tiertune.chain.project import SCRATCH, Project
from tiertune.chain.seals import is_sealed
from tiertune.chain.store import Damaged
from tiertune.config import Tier
from tiertune.config.data import Reading
from tiertune.config.evaluation import Evaluation
from tiertune.config.start_folders import METADATA
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.files import Json, read_json, sha256_json
from tiertune.jobs.cascade import ANSWERING
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import MODEL, FetchModel
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.modeling.prompts import Prompts
from tiertune.tokens.base_model import describe_encoding


def model_digest(folder: Path, files: Mapping[str, str]) -> str:
    """Of a published build's weights and tokenizer. A new card or record leaves it as it was."""
    own = ModelFiles(folder, trust_remote_code=False)
    return sha256_json({name: digest for name, digest in files.items() if name in own})


@dataclass(frozen=True)
class Published:
    """`base` is where the base model is now, if the records would not find it."""

    path: Path
    trust_remote_code: bool = False
    threads: int | None = None
    base: Path | None = None

    @classmethod
    def of(cls, project: Project, tier: str) -> Self:
        job = Publish(project, project.config.tier_name(tier))
        final = job.published()[WHOLE_BUILD]
        if not is_sealed(final):
            raise UserError(f"{job.name} is not trained yet. Run `snakemake --cores 1 {final}`.")
        return cls(final, job.tier.trust_remote_code, job.tier.threads)

    @property
    def folder(self) -> Path:
        return self._records.folder

    @property
    def name(self) -> str:
        return self._records.tier_name

    @cached_property
    def tier(self) -> Tier:
        """Whoever loads a model decides whether its code may run, and not whoever published it."""
        local = {"trust_remote_code": self.trust_remote_code, "threads": self.threads}
        return Tier.model_validate(self._records.config["tiers"][self.name] | local)

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation.model_validate({key: self._records.config["evaluation"][key] for key in ANSWERING})

    @property
    def identifiers(self) -> str:
        return str(self._records.config["data"]["identifiers"])

    @property
    def sources(self) -> dict[str, Reading]:
        return {
            name: Reading.model_validate({key: source[key] for key in Reading.model_fields.keys() & source})
            for name, source in self._records.config["data"]["sources"].items()
        }

    @cached_property
    def metadata(self) -> Json:
        metadata: Json = read_json(self._checked(METADATA))
        return metadata

    @cached_property
    def digest(self) -> str:
        """Refuses a folder whose files are not those that were published."""
        own = ModelFiles(self.folder, trust_remote_code=self.trust_remote_code)
        files = self._records.head.subjects
        for name in sorted({*files, *(path.name for path in self.folder.iterdir())}):
            if name in own:
                self._checked(name)
        return model_digest(self.folder, files)

    @cached_property
    def base_folder(self) -> Path:
        """The first place that has the very files which an adapter was trained on."""
        if not self.tier.has_adapter:
            return self.folder
        if found := next(filter(self._holds_base, [self.base] if self.base else self._base_places()), None):
            return found
        model, revision = self.metadata["model_id"], self.metadata["model_revision"]
        fetch = f"Run `hf download {model} --revision {revision}`" if revision else "Put it back"
        raise UserError(
            f"{shown(self.folder)} needs its base model, {model}, which is gone or has changed. "
            f"{fetch}, or give its folder as `base` to `tiertune.load`."
        )

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts.load(self.folder, self.tier)

    @cached_property
    def encoding(self) -> Encoding:
        """The one in the store. Away from the store it is worked out again."""
        try:
            return Encoding.read(self._results.checked(self._records.of(Encode.stage), "encoding.json"))
        except Damaged:
            described = describe_encoding(self.base_folder, self.prompts, self._classes())
            return replace(described, vocabulary_size=self.metadata.get("vocabulary_size"))

    @cached_property
    def _records(self) -> Lineage:
        try:
            records = Lineage.find(self.path)
        except Damaged as error:
            raise UserError(f"{error}. `tiertune verify` says more.") from None
        if records.head.request.stage != Publish.stage:
            raise UserError(f"{self.path} is not a tier's final/. Load an export with transformers itself.")
        return records

    @cached_property
    def _results(self) -> ResultsFolder:
        return ResultsFolder.around(self.folder) or ResultsFolder(self.folder.parents[1])

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self._results.root / SCRATCH / "digests.json")

    def _checked(self, name: str) -> Path:
        if not self._digests.holds(path := self.folder / name, self._records.head.subjects.get(name, "")):
            raise UserError(f"{shown(path)} is not as it was published. Run Snakemake to restore it.")
        return path

    def _classes(self) -> list[str]:
        """The first release left them out of the metadata."""
        if self.tier.task != "classification" or self.metadata.get("classes"):
            return list(self.metadata.get("classes") or ())
        if self.tier.has_adapter:
            raise UserError(
                f"{shown(self.folder)} does not name its classes. Use it in its project, or publish it "
                "again there with this release, which retrains nothing."
            )
        names = read_json(self.folder / "config.json")["id2label"]
        return [names[str(number)] for number in range(len(names))]

    def _base_places(self) -> Iterator[Path]:
        """A base that another tier made may have been published again, and its earlier build freed."""
        for stage in (FetchModel.stage, Train.stage):
            if place := self._records.of(stage).places.get(f"{MODEL}config.json"):
                yield self._results.locate(place.parent)
        yield from (self._results.locate(one.request.folder) for one in self._records.statements.values())
        if revision := self.metadata["model_revision"]:
            from huggingface_hub import try_to_load_from_cache

            cached = try_to_load_from_cache(self.metadata["model_id"], "config.json", revision=revision)
            yield from [Path(cached).parent] if isinstance(cached, str) else ()

    def _holds_base(self, folder: Path) -> bool:
        own = ModelFiles(folder, trust_remote_code=self.trust_remote_code)
        inputs = self._records.of(Train.stage).request.inputs
        files = {role.removeprefix(MODEL): inputs[role] for role in inputs if role.startswith(MODEL)}
        return all(self._digests.holds(folder / name, files[name]) for name in files if name in own)


def sources_of(
    models: Sequence[Published], named: str | None, newer: Mapping[str, Reading] | None = None
) -> dict[str, Reading]:
    """The one that is named, or else all that every model reads. `newer` may have been added since."""
    recorded = models[0].sources
    if named is None:
        return {name: recorded[name] for name in recorded if all(model.tier.reads(name) for model in models)}
    known = {**(newer or {}), **recorded}
    if named not in known:
        raise UserError(f"There is no source '{named}'. The sources are: {', '.join(known)}.")
    return {named: known[named]}
