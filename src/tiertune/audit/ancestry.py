"""The rows that a model learnt through others: those that it started from, its teachers, and theirs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.seals import CHECKSUMS, inherited_records
from tiertune.chain.store import Damaged, Statement
from tiertune.config.generation import teacher_name
from tiertune.jobs.data import Curate
from tiertune.jobs.models import FetchModel, start_of, starts_without_records
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train

TRAINED_IDS = "trained_ids.txt"


@dataclass(frozen=True)
class Ancestry:
    rows: list[tuple[str, set[str]]] = field(default_factory=list)
    """Each ancestor's name, and the ids that it was trained on."""
    unknown: set[str] = field(default_factory=set)
    """The folders that came without records, or whose builds are in no store at hand."""

    @classmethod
    def of(cls, model: Lineage, results: ResultsFolder) -> Self:
        ancestry = cls(unknown=set(_without_records(model)))
        for name, train in model.by_name(Train.stage).items():
            if name != model.tier_name:
                ancestry.rows.append((name, trained_ids(train, results)))
        for fetched in _learnt_from(model):
            stores, folder = [results, *origins(fetched, results)], start_of(fetched.request)
            for label in inherited_records(Path(), fetched.subjects):
                if label not in model.inherited:
                    raise Damaged(f"{shown(model.folder)} has no record {label}")
                ancestry._add(model.inherited[label], folder, stores)
        return ancestry

    def _add(self, statement: Statement, folder: str, stores: list[ResultsFolder]) -> None:
        needed = {Train.stage: TRAINED_IDS, Curate.stage: "train.jsonl"}.get(statement.request.stage)
        if needed is None:
            return
        store = store_with(statement, needed, stores)
        if store is None:
            self.unknown.add(folder)
        elif needed == TRAINED_IDS:
            self.rows.append((folder, trained_ids(statement, store)))

    def trained_on(self, row_id: str | None) -> list[str]:
        return list(dict.fromkeys(name for name, ids in self.rows if row_id in ids))


def trained_ids(train: Statement, results: ResultsFolder) -> set[str]:
    return set(results.checked(train, TRAINED_IDS).read_text(encoding="utf-8").split())


def store_with(statement: Statement, name: str, stores: list[ResultsFolder]) -> ResultsFolder | None:
    for store in stores:
        with suppress(Damaged):
            store.checked(statement, name)
            return store
    return None


def origins(fetched: Statement, results: ResultsFolder) -> Iterator[ResultsFolder]:
    """The results that a folder which was started from lies in, if it is still in its own project."""
    seals = (results.locate(place) for place in fetched.places.values() if place.name == CHECKSUMS)
    return filter(None, map(ResultsFolder.around, seals))


def _learnt_from(model: Lineage) -> Iterator[Statement]:
    """The fetched models, but for judges and the teachers of sources that no tier behind this one reads."""
    every = model.config["data"]["sources"]
    readers = (one.request.settings for one in model.by_name(Encode.stage).values())
    teachers = {teacher_name(name, "teacher") for one in readers for name in one.get("sources", every)}
    for name, fetched in model.by_name(FetchModel.stage).items():
        if name in teachers or name in model.by_name(Encode.stage):
            yield fetched


def _without_records(model: Lineage) -> Iterator[str]:
    for statement in (*model.statements.values(), *model.inherited.values()):
        if statement.request.stage == FetchModel.stage and starts_without_records(statement.request):
            yield start_of(statement.request)
