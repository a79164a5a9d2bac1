"""Everything under results/ that holds some rows or was made from them, by the inputs in the statements."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiertune.audit.ancestry import TRAINED_IDS, origins, store_with
from tiertune.audit.lineage import Lineage, is_stored, stored_inheritance
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.seals import sealed_folders
from tiertune.chain.store import PLANNED, STATEMENT, UNFINISHED, Damaged, Statement
from tiertune.jobs.data import Curate, Ingest
from tiertune.jobs.generation import Generate, model_id, weights_id
from tiertune.jobs.models import FetchModel
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train

Tie = Literal["learnt", "holds", "replies", "measured", "unknown"]
"""Its weights come from the rows; it has their text, tokens or answers; it is a journal with replies that
come from them; its figures come from them or from a model that learnt them; or it has no record of what it
read."""

_WEIGHTS = (".safetensors", ".gguf")
_MAY_NAME_ROWS = (".json", ".jsonl", ".txt")
_READ_BYTES = 2**24
_ROW_ID = re.compile(rb"\b[0-9a-f]{16}\b")
_OF_ROWS = (Generate.stage, Ingest.stage, Curate.stage, Encode.stage)
"""Stages that are judged by the rows in them alone, whatever they read."""


@dataclass
class Descent:
    """`ties` goes by a build's folder as records name it, and has builds that are in no store here too."""

    results: ResultsFolder
    statements: dict[Path, Statement] = field(default_factory=dict)
    ties: dict[Path, Tie] = field(default_factory=dict)
    untraced: set[Path] = field(default_factory=set)
    """Trained models whose list of rows is not at hand."""
    _stores: list[ResultsFolder] = field(default_factory=list)
    _sealed: dict[Path, Path] = field(default_factory=dict)
    _token_lists: dict[str, bool] = field(default_factory=dict)
    """Whether the rows are in each `ids.txt` of `encode`, by its digest."""

    @classmethod
    def of(cls, ids: Collection[str], results: ResultsFolder) -> "Descent":
        descent = cls(results, _stores=[results])
        descent._read_statements()
        descent._find({row_id.encode() for row_id in ids})
        descent._follow()
        return descent

    def of_unfinished(self, folder: Path) -> Tie | None:
        """A run is judged by all its tokens, since without the rows they change and it cannot resume."""
        try:
            planned = Statement.read(folder / PLANNED)
        except (Damaged, FileNotFoundError):
            return "unknown"
        if planned.request.stage not in (Train.stage, Score.stage):
            return "unknown"
        if any(self.ties.get(parent) == "learnt" for parent in self._parents(planned)):
            return "learnt"
        return self._by_tokens(planned, "")

    def learnt_weights(self) -> set[str]:
        """Digests."""
        return {digest for one in self._learnt() for digest in own_weights(one)}

    def teachers(self) -> set[str]:
        """The ids by which a journal would know the models that learnt the rows, and their weights."""
        fetched = (one.request for one in self._learnt() if one.request.stage == FetchModel.stage)
        return {*map(model_id, fetched), *map(weights_id, self.learnt_weights())}

    def _learnt(self) -> list[Statement]:
        return [one for build, one in self.statements.items() if self.ties.get(build) == "learnt"]

    def unfinished(self) -> list[Path]:
        return sorted(self.results.store.glob(f"*/*{UNFINISHED}"))

    def _read_statements(self) -> None:
        for folder in sealed_folders(self.results.path):
            lineage = Lineage.sealed(folder)
            self._sealed[lineage.head.request.folder] = folder
            self._add((*lineage.inherited.values(), *lineage.statements.values()))
        builds = (build for build in self.results.builds("*") if (build / STATEMENT).exists())
        stored = list(map(Statement.of_build, builds))
        self._add((*stored_inheritance(stored, self.results).values(), *stored))
        fetched = (one for one in self.statements.values() if one.request.stage == FetchModel.stage)
        self._stores += (store for one in fetched for store in origins(one, self.results))

    def _add(self, statements: Collection[Statement]) -> None:
        self.statements |= {one.request.folder: one for one in statements}

    def _find(self, ids: set[bytes]) -> None:
        def names_a_row(path: Path) -> bool:
            with path.open("rb") as file:
                parts = iter(lambda: file.read(_READ_BYTES) + file.readline(), b"")
                return bool(ids) and any(not ids.isdisjoint(_ROW_ID.findall(part)) for part in parts)

        for build, one in self.statements.items():
            if one.request.stage == Train.stage:
                is_here = self.results.locate(build).is_dir()
                store = self.results if is_here else store_with(one, TRAINED_IDS, self._stores)
                if store is None:
                    self.untraced.add(build)
                elif names_a_row(store.checked(one, TRAINED_IDS)):
                    self.ties[build] = "learnt"
            elif one.request.stage not in (Ingest.stage, Curate.stage):
                for name, path in self._files_of(build, one):
                    if holds := names_a_row(path):
                        self.ties[build] = "holds"
                    if name.endswith("/ids.txt"):
                        self._token_lists[one.subjects[name]] = holds

        for build, one in self.statements.items():
            settings = one.request.settings
            if one.request.stage == Score.stage and ids and self.results.locate(build).is_dir():
                self.ties |= {build: tie} if (tie := self._by_tokens(one, "")) else {}
            elif one.request.stage == Train.stage and settings.keys() & {
                "keep_best",
                "early_stopping_patience",
            }:
                # The held-out rows chose which weights were published.
                self.ties |= {build: "learnt"} if self._by_tokens(one, "eval") == "holds" else {}

    def _files_of(self, build: Path, statement: Statement) -> Iterator[tuple[str, Path]]:
        """From the store, or else from a sealed folder that has outlived its build."""
        folder = self.results.locate(build)
        folder = folder if folder.is_dir() else self._sealed.get(build, folder)
        for name in statement.subjects:
            if name.endswith(_MAY_NAME_ROWS) and (folder / name).is_file():
                yield name, folder / name

    def _by_tokens(self, reader: Statement, split: str) -> Tie | None:
        lists = (
            digest for role, digest in reader.request.inputs.items() if role.endswith(f"{split}/ids.txt")
        )
        verdicts = list(map(self._token_lists.get, lists))
        return "holds" if any(verdicts) else "unknown" if None in verdicts else None

    def _follow(self) -> None:
        children = defaultdict(list)
        for build, one in self.statements.items():
            for parent in self._parents(one) if one.request.stage not in _OF_ROWS else ():
                children[parent].append(build)
        waiting = list(self.ties)
        while waiting:
            parent = waiting.pop()
            for child in children[parent]:
                tie = self._passed_on(parent, child)
                if tie and self.ties.get(child) != "learnt" and (tie == "learnt" or child not in self.ties):
                    self.ties[child] = tie
                    waiting.append(child)

    def _passed_on(self, parent: Path, child: Path) -> Tie | None:
        if self._carries_weights(child):
            return "learnt" if self.ties[parent] == "learnt" else None
        return None if self.statements[parent].request.stage in _OF_ROWS else "measured"

    def _carries_weights(self, build: Path) -> bool:
        one = self.statements[build]
        return one.request.stage in (Score.stage, FetchModel.stage) or bool(own_weights(one, copied=True))

    def _parents(self, child: Statement) -> set[Path]:
        """A reused build names the folders of its own day. Where those are gone, the bytes decide."""
        read = set(child.request.inputs.values())
        parents = {build for build, one in self.statements.items() if not read.isdisjoint(own_weights(one))}
        by_folder = defaultdict(set)
        for role, place in child.places.items():
            if is_stored(place) and place.name != STATEMENT:
                by_folder[Path(*place.parts[:4])].add(child.request.inputs[role])
        for folder, digests in by_folder.items():
            alike = (
                build
                for build, one in self.statements.items()
                if build.parent == folder.parent and digests <= set(one.subjects.values())
            )
            parents |= {folder} if folder in self.statements else set(alike)
        return parents


def own_weights(statement: Statement, *, copied: bool = False) -> set[str]:
    """Digests. A merge copies the base's untrained shards, and those are not its own."""
    weights = {digest for name, digest in statement.subjects.items() if name.endswith(_WEIGHTS)}
    return weights if copied else weights - set(statement.request.inputs.values())
