"""The statements behind one published build."""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.audit.results_folder import ResultsFolder, plain, shown
from tiertune.chain.project import STORE
from tiertune.chain.seals import is_sealed, read_checksums, sealed_folders, statement_files
from tiertune.chain.store import STATEMENT, Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.export import Merge
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import MODEL, TRIAL, FetchModel
from tiertune.jobs.training import Publish


@dataclass(frozen=True)
class Lineage:
    """`head` is the statement of the files in `folder`. It is among `statements`, which go by job label.

    A statement's own `name` is that of the job which first made the build, and others may have reused it.
    """

    folder: Path
    head: Statement
    statements: dict[str, Statement]

    @classmethod
    def find(cls, path: Path) -> Self:
        """Of a model that a user names by its folder, its tier's, or that of a project with one tier."""
        path, results = plain(path), ResultsFolder.around(path)
        if results and path.parent == results.store / Publish.stage and path.is_dir():
            return cls.stored(path, results)
        inside = [path / "final", *(sealed_folders(results.path) if results else [])]
        finals = sorted({one for one in inside if one.name == "final" and one.is_relative_to(path)})
        finals = [path] if is_sealed(path) else list(filter(is_sealed, finals))
        if len(finals) != 1:
            choice = f"one of {', '.join(map(shown, finals))}" if finals else "a tier's final/"
            raise UserError(f"{shown(path)} is not one published model. Name {choice}.")
        return cls.sealed(finals[0])

    @classmethod
    def sealed(cls, folder: Path) -> Self:
        listed = read_checksums(folder)
        paths = {path.relative_to(folder).as_posix(): path for path in statement_files(folder)}
        statements = {name: Statement.read(path) for name, path in paths.items()}
        if not statements or any(listed.get(name) != one.digest for name, one in statements.items()):
            raise Damaged(f"The records in {shown(folder)} are damaged")
        labelled = {paths[name].stem: statement for name, statement in statements.items()}
        return cls(folder, head_of(statements.values(), listed.items()), labelled)

    @classmethod
    def stored(cls, build: Path, results: ResultsFolder) -> Self:
        """Of a model in the store, which has the statements before it among its inputs."""
        head = Statement.of_build(build)
        earlier = {
            Path(role).stem: Statement.of_build(results.locate(place.parent))
            for role, place in head.places.items()
            if place.name == STATEMENT
        }
        return cls(build, head, earlier | {f"{Publish.stage}.{head.name}": head})

    def of(self, stage: str) -> Statement:
        for statement in self.statements.values():
            if statement.request.stage == stage:
                return statement
        raise Damaged(f"{shown(self.folder)} has no record of {stage}")

    @property
    def tier_name(self) -> str:
        return self.of(Publish.stage).name.removesuffix(TRIAL)

    @property
    def trial_steps(self) -> int | None:
        published = self.of(Publish.stage)
        return published.trial_steps if published.name.endswith(TRIAL) else None

    @property
    def config(self) -> Json:
        """A reused build has the config of its own day. `publish` is made anew when anything before it is."""
        return self.of(Publish.stage).config


def head_of(statements: Iterable[Statement], files: Set[tuple[str, str]]) -> Statement:
    """The statement that accounts for most of a sealed folder's names and digests."""
    return max(statements, key=lambda one: (len(one.subjects.items() & files), -len(one.subjects)))


def is_stored(place: Path) -> bool:
    """Whether an input was the output of an earlier build."""
    return re.match(rf"{STORE.as_posix()}/\w+/[0-9a-f]{{20}}/", place.as_posix()) is not None


def outside_inputs(statements: Iterable[Statement]) -> Mapping[tuple[str, str], Path]:
    """Where the raw files, model files and other inputs that no build made were, by role and digest.

    A build that was reused may know the base model under an earlier path, so `fetch_model` has the last word.
    """
    return {
        (role, statement.request.inputs[role]): place
        for statement in sorted(statements, key=lambda one: one.request.stage == FetchModel.stage)
        for role, place in statement.places.items()
        if not is_stored(place)
    }


def is_stray(role: str, path: Path, statements: Collection[Statement]) -> bool:
    """Whether an input only lay beside the base model, and no merge has copied it."""
    if not role.startswith(MODEL) or not path.with_name("config.json").is_file():
        return False
    if any(one.request.stage == Merge.stage and role in one.request.inputs for one in statements):
        return False
    trusted = any(tier["trust_remote_code"] for one in statements for tier in one.config["tiers"].values())
    return path.name not in ModelFiles(path.parent, trust_remote_code=trusted)
