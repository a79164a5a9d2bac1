"""The statements behind one published build."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.audit.results_folder import ResultsFolder, plain, shown
from tiertune.chain.project import STORE
from tiertune.chain.seals import (
    head_of,
    inherited_records,
    is_inherited,
    is_sealed,
    read_checksums,
    sealed_folders,
    statement_files,
)
from tiertune.chain.store import STATEMENT, Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import Json, read_json, sha256_file
from tiertune.jobs.export import Merge
from tiertune.jobs.image_files import IMAGE_FILES
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import MODEL, TRIAL, FetchModel, start_of
from tiertune.jobs.training import Publish
from tiertune.records import IMAGES


@dataclass(frozen=True)
class Lineage:
    """`head` is the statement of the files in `folder`. It is among `statements`, which go by job label.

    Those include the jobs of the tiers that it was made from in the same run of the workflow. `inherited`
    holds the statements that came with a folder that one of them started from.
    A statement's own `name` is that of the job which first made the build, and others may have reused it.
    """

    folder: Path
    label: str
    statements: dict[str, Statement]
    inherited: dict[str, Statement]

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
        return cls(folder, head_of(labelled, listed.items()), *split_inherited(labelled))

    @classmethod
    def stored(cls, build: Path, results: ResultsFolder) -> Self:
        """Of a model in the store, which has the statements before it among its inputs."""
        head = Statement.of_build(build)
        earlier = {
            Path(role).stem: Statement.of_build(results.locate(place.parent))
            for role, place in head.places.items()
            if place.name == STATEMENT
        }
        label = f"{Publish.stage}.{head.name}"
        return cls(build, label, earlier | {label: head}, stored_inheritance(earlier.values(), results))

    @property
    def head(self) -> Statement:
        return self.statements[self.label]

    def of(self, stage: str) -> Statement:
        """The statement of the model's own tier, and not that of a parent or a teacher."""
        for name in (self.label.partition(".")[2], self.tier_name, "all"):
            if statement := self.statements.get(f"{stage}.{name}"):
                return statement
        raise Damaged(f"{shown(self.folder)} has no record of {stage}")

    def by_name(self, stage: str) -> dict[str, Statement]:
        """A stage's statements by source or tier. The tiers are this one and those that it was made from."""
        labels = (label for label in self.statements if label.startswith(f"{stage}."))
        return {label.split(".")[1]: self.statements[label] for label in labels}

    @property
    def given_starts(self) -> list[str]:
        """The folders that were started from, and that no job among `statements` made."""
        return sorted(
            {
                start_of(one.request)
                for one in self.by_name(FetchModel.stage).values()
                if "start_from" in one.request.settings or inherited_records(Path(), one.subjects)
            }
        )

    @property
    def tier_name(self) -> str:
        return self.label.split(".")[1]

    @property
    def trial_steps(self) -> int | None:
        published = self.of(Publish.stage)
        return published.trial_steps if published.name.endswith(TRIAL) else None

    @property
    def config(self) -> Json:
        """A reused build has the config of its own day. `publish` is made anew when anything before it is."""
        return self.of(Publish.stage).config


def split_inherited(statements: Mapping[str, Statement]) -> tuple[dict[str, Statement], dict[str, Statement]]:
    own = {label: one for label, one in statements.items() if not is_inherited(label)}
    return own, {label: one for label, one in statements.items() if label not in own}


def stored_inheritance(statements: Iterable[Statement], results: ResultsFolder) -> dict[str, Statement]:
    """The inherited statements that these builds hold."""
    found = {}
    for holder in statements:
        build = results.locate(holder.request.folder)
        for label, path in inherited_records(build, holder.subjects).items():
            if not path.is_file() or sha256_file(path) != holder.subjects[path.relative_to(build).as_posix()]:
                raise Damaged(f"{shown(path)} is missing or was altered")
            found[label] = Statement.read(path)
    return found


def is_stored(place: Path) -> bool:
    """Whether an input was the output of an earlier build."""
    return re.match(rf"{STORE.as_posix()}/\w+/[0-9a-f]{{20}}/", place.as_posix()) is not None


def image_inputs(statement: Statement, results: ResultsFolder) -> list[tuple[str, str, Path]]:
    """As `outside_inputs`, for the image files behind a build. Raises unless the store has their list."""
    listed = read_json(results.checked(statement, IMAGE_FILES)) if IMAGE_FILES in statement.subjects else {}
    return [(f"raw/{IMAGES}", digest, Path(name)) for name, digest in listed.items() if digest]


def outside_inputs(statements: Collection[Statement]) -> list[tuple[str, str, Path]]:
    """The role, digest and place of the raw files, model files and other inputs that no build made.

    A build that was reused may know the base model under an earlier path, so `fetch_model` has the last word.
    """
    fetched, others = [], {}
    for statement in statements:
        for role, place in statement.places.items():
            if statement.request.stage == FetchModel.stage:
                fetched.append((role, statement.request.inputs[role], place))
            else:
                others[role, statement.request.inputs[role]] = place
    known = {(role, digest) for role, digest, _ in fetched}
    inputs = [*((*file, place) for file, place in others.items() if file not in known), *fetched]
    return [(role, digest, place) for role, digest, place in dict.fromkeys(inputs) if not is_stored(place)]


def is_stray(role: str, path: Path, statements: Collection[Statement]) -> bool:
    """Whether an input only lay beside the base model, and no merge has copied it."""
    if not role.startswith(MODEL) or not path.with_name("config.json").is_file():
        return False
    if any(one.request.stage == Merge.stage and role in one.request.inputs for one in statements):
        return False
    trusted = any(tier["trust_remote_code"] for one in statements for tier in one.config["tiers"].values())
    return path.name not in ModelFiles(path.parent, trust_remote_code=trusted)
