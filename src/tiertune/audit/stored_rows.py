"""The builds that hold rows as text, read in one form."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tiertune.audit.ancestry import origins, store_with
from tiertune.audit.lineage import stored_inheritance
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.project import STORE
from tiertune.chain.store import Statement
from tiertune.files import Json, read_jsonl
from tiertune.identity import text_of
from tiertune.jobs.data import ROWS, Curate, Ingest
from tiertune.jobs.models import FetchModel
from tiertune.records import read_origins

REMAINS = STORE / "remains"
"""The other rows of corpora that `forget` deleted, to trace a model that has outlived its corpus."""

Status = Literal["train", "eval", "test", "rejected"]

_CONTENT = ("text", "messages", "tools", "rejected", "images", "image_files", "raw")
"""Earlier releases kept a malformed row as `raw`."""


@dataclass(frozen=True, slots=True)
class StoredRow:
    """`ingest` knows its group and what it was generated from, `curate` its status and its original."""

    source: str
    file: str
    line: int
    id: str | None
    text: str
    group: str | None = None
    status: Status | None = None
    reason: str | None = None
    duplicate_of: str | None = None
    made_from: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class RowFolder:
    """A build of `ingest` or `curate` or, without a statement, the remains of some."""

    path: Path
    results: ResultsFolder
    statement: Statement | None = None

    @property
    def is_corpus(self) -> bool:
        return self.statement is not None and self.statement.request.stage == Curate.stage

    def rows(self) -> Iterator[StoredRow]:
        if self.statement is None:
            return map(_remaining, read_jsonl(self.path / ROWS))
        return (_curated if self.is_corpus else _ingested)(self.statement, self.results)


def all_row_folders(results: ResultsFolder) -> list[RowFolder]:
    """Those of the store, and those behind a model of another project that a tier started from."""
    stages = (Ingest.stage, Curate.stage)
    builds = (build for stage in stages for build in results.builds(stage))
    folders = {build.name: RowFolder(build, results, Statement.of_build(build)) for build in builds}
    for fetched in map(Statement.of_build, results.builds(FetchModel.stage)):
        for one in stored_inheritance([fetched], results).values():
            name = {Ingest.stage: ROWS, Curate.stage: "origins.jsonl"}.get(one.request.stage)
            if name and (store := store_with(one, name, list(origins(fetched, results)))):
                build = store.locate(one.request.folder)
                folders.setdefault(build.name, RowFolder(build, store, one))
    remains = (folder for folder in results.builds(REMAINS.name) if (folder / ROWS).is_file())
    return [*folders.values(), *(RowFolder(folder, results) for folder in remains)]


def _remaining(row: Json) -> StoredRow:
    made_from = tuple(row.pop("made_from", ()))
    return StoredRow(**row, made_from=made_from)


def _ingested(build: Statement, results: ResultsFolder) -> Iterator[StoredRow]:
    for row in read_jsonl(results.checked(build, ROWS)):
        where = (build.name, row["file"], row["line"], row.get("id"))
        yield StoredRow(*where, _text(row), row.get("group"), made_from=tuple(row.get("from", ())))


def _curated(corpus: Statement, results: ResultsFolder) -> Iterator[StoredRow]:
    """`origins.jsonl` is in the order of each side's file, and the two files of rejections are in step."""
    names = [name for name in ("train", "eval", "test") if f"{name}.jsonl" in corpus.subjects]
    sides = {name: read_jsonl(results.checked(corpus, f"{name}.jsonl")) for name in names}
    for origin in read_origins(results.checked(corpus, "origins.jsonl")):
        text = _text(next(sides[origin.split]))
        yield StoredRow(origin.source, origin.file, origin.line, origin.id, text, status=origin.split)
    rejected = (
        read_jsonl(results.checked(corpus, f"{name}.jsonl")) for name in ("rejected", "rejected_text")
    )
    for row, quoted in zip(*rejected, strict=True):
        where = (row["source"], row["file"], row["line"], row.get("id"))
        yield StoredRow(*where, quoted["text"], None, "rejected", row["reason"], row.get("duplicate_of"))


def _text(row: Json) -> str:
    return text_of(map(row.get, _CONTENT))
