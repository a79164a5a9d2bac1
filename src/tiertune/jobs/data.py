"""Raw files to one corpus."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tiertune.chain.job import Job
from tiertune.chain.pins import read_pin
from tiertune.chain.project import RESULTS
from tiertune.config.data import DOWNLOADS, Reading, Source
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.forgotten import mark_files, refuse_unfinished_forget
from tiertune.jobs.image_files import changed_image, recorded_images
from tiertune.jobs.source_files import source_files
from tiertune.records import IMAGES
from tiertune.urls import without_secrets

if TYPE_CHECKING:
    from tiertune.jobs.generation import Generate

ROWS = "rows.jsonl"
NOTES = "notes.json"
"""The files of an ingest build."""
PUBLISHED_IMAGES = RESULTS / "data" / IMAGES


class SourceJob(Job):
    @property
    def source(self) -> Source:
        sources = self.project.config.data.sources_and_benchmarks
        if self.name not in sources:
            raise UserError(f"There is no source '{self.name}'. The config has: {', '.join(sources)}.")
        return sources[self.name]

    @property
    def is_benchmark(self) -> bool:
        return self.name in self.project.config.data.benchmarks

    @property
    def config_key(self) -> str:
        return f"data.{'benchmarks' if self.is_benchmark else 'sources'}.{self.name}"


class FetchData(SourceJob):
    """Pin and download a source's files. The build is `fetched.json`; the files go under `data/`."""

    stage = "fetch_data"
    version = 1
    online = True

    @property
    def commit(self) -> str | None:
        return read_pin("datasets", self.source.hub, self.source.revision) if self.source.hub else None

    @property
    def hub_folder(self) -> Path:
        return DOWNLOADS / str(self.source.hub) / str(self.commit)

    def hub_files(self) -> dict[str, Path]:
        paths = (path for path in map(Path, self.receipt.files) if path.is_relative_to(self.hub_folder))
        return {path.relative_to(self.hub_folder).as_posix(): path for path in sorted(paths)}

    def settings(self) -> Json:
        source = self.source
        urls = [
            place.model_dump(include={"sha256", "path"}) | {"url": without_secrets(place.url)}
            for place in source.locations
            if place.url
        ]
        hub = source.model_dump(include={"hub", "subset", "hub_split"}) | {"revision": self.commit}
        return {"urls": urls} | (hub if source.hub else {})


class Ingest(SourceJob):
    """Read one source. `rows.jsonl` has a line for every row read: its content, or why it was rejected."""

    stage = "ingest"
    version = 3

    def needs(self) -> Sequence[Job]:
        if self.source.generate:
            return [self.generator]
        return [FetchData(self.project, self.name)] if self.source.is_remote else []

    def settings(self) -> Json:
        settings = self.source.changes(Reading) | {"identifiers": self.project.config.data.identifiers}
        if self.source.eval_ids:
            settings["eval_ids_field"] = self.source.eval_ids.field
        # Roles leave out an absolute path's folders, but the record must say where the files now are.
        paths = (place.local_path for place in self.source.locations)
        if absolute := [str(path) for path in paths if path and path.is_absolute()]:
            settings["paths"] = absolute
        if self.subgroups:
            settings["subgroups"] = self.subgroups
        if self.has_label_lists:
            settings["label_lists"] = True
        return settings | ({"benchmark": True} if self.is_benchmark else {})

    @property
    def generator(self) -> "Generate":
        from tiertune.jobs.generation import Generate

        return Generate(self.project, self.name)

    @property
    def subgroups(self) -> list[str]:
        return [] if self.is_benchmark else self.project.config.evaluation.subgroups

    @property
    def has_label_lists(self) -> bool:
        tiers = self.project.config.tiers.values()
        return any(tier.problem_type == "multi_label" and tier.reads(self.name) for tier in tiers)

    def files(self) -> dict[str, Path]:
        """Those of a generated source hold its variables, if it has any."""
        if self.source.generate:
            path = self.source.generate.variables_path
            return source_files(path, f"{self.config_key}.generate.variables") if path else {}
        if path := self.source.local_path:
            return source_files(path, f"{self.config_key}.path")
        return FetchData(self.project, self.name).hub_files()

    def outdated(self, build: Path) -> str | None:
        return changed_image(recorded_images(build), self.project.digests)

    def eval_id_files(self) -> dict[str, Path]:
        path = self.source.eval_ids.local_path if self.source.eval_ids else None
        return source_files(path, f"{self.config_key}.eval_ids.path") if path else {}

    def inputs(self) -> Mapping[str, Path]:
        refuse_unfinished_forget()
        if self.source.generate:
            rows = self.generator.results()
        else:
            rows = {f"raw/{name}": path for name, path in self.files().items()}
        rows |= {f"forgotten/{name}": path for name, path in mark_files().items()}
        return rows | {f"raw/eval_ids/{name}": path for name, path in self.eval_id_files().items()}


class Curate(Job):
    """Deduplicate, split and mix the rows of every source."""

    stage = "curate"
    version = 3

    def needs(self) -> Sequence[Ingest]:
        return [Ingest(self.project, name) for name in self.project.config.data.sources_and_benchmarks]

    def settings(self) -> Json:
        data = self.project.config.data
        own = {key: value for key, value in data.changes().items() if key not in ("sources", "benchmarks")}
        sources = {
            name: source.model_dump(include={"max_rows", "weight", "licence"}, exclude_none=True)
            for name, source in data.sources.items()
        }
        if receipts := list(mark_files()):
            own["forgotten"] = receipts
        return own | {"seed": self.project.config.seed, "sources": sources}

    def inputs(self) -> Mapping[str, Path]:
        """The rows name their images by content."""
        outputs = {
            job.name: job.outputs(NOTES, ROWS) | (job.generator.results() if job.source.generate else {})
            for job in self.needs()
        }
        return {f"{name}/{role}": path for name, files in outputs.items() for role, path in files.items()}

    def published(self) -> Mapping[str, Path]:
        names = ("train.jsonl", "eval.jsonl", "test.jsonl", "rejected.jsonl", "summary.json", "report.html")
        return {name: RESULTS / "data" / name for name in names} | {f"{IMAGES}/": PUBLISHED_IMAGES}
