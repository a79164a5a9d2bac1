"""A teacher's replies to a source's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.chain.job import Job
from tiertune.chain.project import Project
from tiertune.chain.store import Request
from tiertune.config.data import Reading
from tiertune.config.generation import Generation, teacher_name
from tiertune.errors import UserError
from tiertune.files import Json, read_json, sha256_json
from tiertune.jobs.data import ROWS, Curate, Ingest, SourceJob
from tiertune.jobs.forgotten import mark_files, refuse_forgotten_weights, refuse_unfinished_forget
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import START, FetchModel

GENERATED = "generated.jsonl"
"""The rows, each with its cell and the ids of what it was made from."""
REPLIES = "replies.jsonl"
"""The part of the journal that decided them, in the order of the cells."""
SUMMARY = "summary.json"
SHOWN = "examples.txt"
"""The ids of the examples behind the rows."""

_DECIDE_NO_ROW = ("teacher", "judge", "max_requests", "max_tokens", "send_rows_off_machine")


@dataclass(frozen=True)
class GenerationSummary:
    """Of the replies that decided the rows. replies = kept + surplus + the sum of the refusals."""

    teacher: str
    served: bool
    """By a server, and not run here."""
    answered_as: list[str]
    """The names that the server gave its model."""
    judge: str | None
    check: str | None
    examples_from: str | None
    rows: int
    replies: int
    requests: int
    """The judge's too."""
    prompt_tokens: int
    completion_tokens: int
    surplus: int
    """Replies that passed once there were enough rows."""
    refusals: dict[str, int]
    """By reason, commonest first."""
    cells_given_up: int
    coverage: dict[str, dict[str, int]]
    """The rows with each value of each variable. Empty where those come from a file."""
    warnings: list[str]
    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_json(path))


class Generate(SourceJob):
    """Ask a teacher for a source's rows. Replies outlive the build, in the source's journal."""

    stage = "generate"
    version = 1
    online = True

    @property
    def generation(self) -> Generation:
        if self.source.generate is None:
            raise UserError(f"{self.config_key} has no `generate`.")
        return self.source.generate

    @property
    def ingest(self) -> Ingest:
        return Ingest(self.project, self.name)

    @property
    def summary(self) -> GenerationSummary:
        return GenerationSummary.read(self.folder / SUMMARY)

    def results(self) -> dict[str, Path]:
        """What later stages read, under roles fit for their `inputs`."""
        return self.outputs(GENERATED, SUMMARY, SHOWN)

    def local_models(self) -> dict[str, FetchModel]:
        """By role."""
        roles = (role for role, teacher in self.generation.teachers.items() if not teacher.url)
        return {role: FetchModel(self.project, teacher_name(self.name, role)) for role in roles}

    def real_sources(self) -> list[Ingest]:
        """Which rows of one source train depends on all the others."""
        sources = Curate(self.project).needs() if self.generation.examples else []
        return [job for job in sources if not job.source.generate]

    def needs(self) -> Sequence[Job]:
        return [*self.local_models().values(), *self.real_sources()]

    def settings(self) -> Json:
        config, generation = self.project.config, self.generation
        settings = {key: value for key, value in generation.changes().items() if key not in _DECIDE_NO_ROW}
        for role, teacher in generation.teachers.items():
            settings[role] = teacher.sampling() | {"served": bool(teacher.url)}
        if generation.judge:
            settings["rubric"] = generation.judge.rubric
        if generation.examples:
            settings["curation"] = Curate(self.project).settings()
        settings["order"] = list(generation.matrix)  # A key takes no notice of the order of a mapping.
        if self.ingest.subgroups:
            settings["subgroups"] = self.ingest.subgroups
        if self.ingest.has_label_lists:
            settings["label_lists"] = True
        reading = self.source.changes(Reading)
        return settings | {"seed": config.seed, "identifiers": config.data.identifiers, "reading": reading}

    def inputs(self) -> Mapping[str, Path]:
        refuse_unfinished_forget()
        files = {f"raw/{name}": path for name, path in self.ingest.files().items()}
        files |= {f"forgotten/{name}": path for name, path in mark_files().items()}
        if check := self.generation.check_function:
            if not check[0].is_file():
                raise UserError(f"{self.config_key}.generate.check: there is no file {check[0]}.")
            files["check"] = check[0]
        for role, model in self.local_models().items():
            weights = model.start_files()
            refuse_forgotten_weights(f"The {role} of {self.name}", weights.values(), self.project.digests)
            files |= {f"{role}/{name}": path for name, path in (weights | _tokenizer_files(model)).items()}
        for job in self.real_sources():
            files |= {f"sources/{job.name}/{role}": path for role, path in job.outputs(ROWS).items()}
        return files

    def can_do_without(self, role: str) -> bool:
        return role.startswith(("teacher/", "judge/"))


def generated_sources(project: Project) -> list[Generate]:
    return [
        Generate(project, name) for name, source in project.config.data.sources.items() if source.generate
    ]


def model_id(fetched: Request) -> str:
    """What replies know a local model by, wherever its folder is. It has the form of a row's id."""
    adapter = {role: digest for role, digest in fetched.inputs.items() if role.startswith(START)}
    return sha256_json(fetched.found["files"] | adapter)[:16]


def weights_id(digest: str) -> str:
    """The same for one file of weights. It ties replies to a training once the model's fetch is freed."""
    return digest[:16]


def _tokenizer_files(model: FetchModel) -> dict[str, Path]:
    """An adapter's folder may have a tokenizer and a template of its own."""
    if (folder := model.adapter_folder) is None:
        return {}
    own = ModelFiles(folder, trust_remote_code=False)
    return {START + path.name: path for path in sorted(folder.iterdir()) if path.name in own}
