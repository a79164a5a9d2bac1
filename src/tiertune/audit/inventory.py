"""The builds in the store, which of them anything still rests on, and freeing the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from tiertune.audit.lineage import stored_inheritance
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.audit.stored_rows import REMAINS
from tiertune.chain.locks import is_held, lock
from tiertune.chain.project import RUN_LOCK
from tiertune.chain.seals import sealed_folders, statement_files
from tiertune.chain.signing import BUNDLE_SUFFIX
from tiertune.chain.store import RECEIPTS, SIGNATURES, UNFINISHED, Damaged, Receipt, Statement
from tiertune.config import Config
from tiertune.errors import UserError
from tiertune.files import files_under, remove
from tiertune.jobs.production import ProductionModel

State = Literal["in use", "unused", "unfinished", "running"]


@dataclass(frozen=True)
class Build:
    path: str
    name: str | None
    made: str
    bytes: int
    state: State
    used_by: list[str]


def list_builds(results: ResultsFolder, config: Config) -> list[Build]:
    users = defaultdict(set)
    for build, user in _uses(results, config):
        users[results.locate(build)].add(user)
    if not all(build.is_dir() for build in users):
        for remains in results.builds(REMAINS.name):
            users[remains].add("trace")
    folders = (path for path in results.store.glob(f"*/{'[0-9a-f]' * 20}*") if path.is_dir())
    builds = [_describe(folder, sorted(users[folder])) for folder in folders]
    return sorted(builds, key=lambda build: (Path(build.path).parent, build.made))


def free(results: ResultsFolder, config: Config, states: Collection[State]) -> list[Build]:
    """Delete the builds in these states, but none that a job is at work on. Returns those deleted."""
    run = lock(results.locate(RUN_LOCK), wait=False)
    if run is None:
        raise UserError(f"A run is at work in {results.root}. Free the store when it has ended.")
    with run:
        # A damaged receipt stops this here, since what it has in use is not known.
        receipts = {path: Receipt.read(path) for path in results.locate(RECEIPTS).glob("*.json")}
        freed = [build for build in list_builds(results, config) if build.state in states and _delete(build)]
        for path, receipt in receipts.items():
            if "unused" in states and _is_retired(path.stem, receipt, results, config):
                path.unlink()
                results.locate(SIGNATURES / f"{path.stem}{BUNDLE_SUFFIX}").unlink(missing_ok=True)
        return freed


def _uses(results: ResultsFolder, config: Config) -> Iterator[tuple[Path, str]]:
    """A published model keeps its builds even when a failed retrain has taken their receipts."""
    for label, receipt in results.receipts().items():
        if not _is_retired(label, receipt, results, config):
            yield receipt.request.folder, label
            yield from ((Path(statement).parent, label) for statement in receipt.upstream)
            yield from ((build, label) for build in _inherited_builds(receipt, results))
    for folder in sealed_folders(results.path):
        for path in statement_files(folder):
            yield Statement.read(path).request.folder, shown(folder)
    # A comparison with that model needs the list of the rows that it was trained on.
    with suppress(UserError):
        if production := ProductionModel.named_in(config):
            builds = (results.locate(one.request.folder) for one in production.statements.values())
            yield from ((build, shown(production.folder)) for build in builds if build.is_dir())


def _inherited_builds(receipt: Receipt, results: ResultsFolder) -> Iterator[Path]:
    """`trace` needs the corpus and the rows of an earlier model that a tier starts from."""
    with suppress(Damaged):
        statement = Statement.of_build(results.locate(receipt.request.folder))
        yield from (one.request.folder for one in stored_inheritance([statement], results).values())


def _is_retired(label: str, receipt: Receipt, results: ResultsFolder, config: Config) -> bool:
    """All that it published has been deleted or, if it publishes nothing, its source or tier is gone."""
    if published := results.published(receipt):
        return not any(path.exists() for path in published)
    names = ("all", *config.tiers, *config.data.sources_and_benchmarks, *config.data.local_teachers)
    return label.split(".")[1] not in names


def _describe(folder: Path, used_by: list[str]) -> Build:
    name, made = None, datetime.fromtimestamp(folder.stat().st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    with suppress(Damaged):
        statement = Statement.of_build(folder)
        name, made = statement.name, statement.finished
    size = 0
    for path in files_under(folder).values():
        with suppress(FileNotFoundError):  # A running job deletes its older checkpoints.
            size += path.stat().st_size
    state: State = "unfinished" if folder.suffix == UNFINISHED else "in use" if used_by else "unused"
    if state == "unfinished" and is_held(folder.with_suffix(".lock")):
        state = "running"
    return Build(shown(folder), name, made, size, state, used_by)


def _delete(build: Build) -> bool:
    """A job can outlive a killed Snakemake, and so the lock on the whole run."""
    folder = Path(build.path)
    held = lock(folder.with_suffix(".lock"), wait=False)
    if held is None:
        return False
    with held:
        remove(folder)
        folder.with_suffix(".lock").unlink()
    return True
