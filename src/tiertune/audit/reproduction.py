"""Builds a model again from its records alone, in another folder, and compares the two."""

import os
import shutil
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest import mock

import yaml

from tiertune.audit.comparison import compare
from tiertune.audit.conditions import Conditions
from tiertune.audit.findings import Findings
from tiertune.audit.lineage import Lineage, image_inputs, is_stray, outside_inputs
from tiertune.audit.results_folder import ResultsFolder, plain, shown
from tiertune.audit.sealed import check_sealed
from tiertune.chain.pins import write_pin
from tiertune.chain.project import RESULTS
from tiertune.chain.seals import is_sealed
from tiertune.chain.store import Damaged, Statement
from tiertune.config.data import Data
from tiertune.config.descent import parents_first
from tiertune.errors import UserError
from tiertune.files import Json, atomic, sha256_file
from tiertune.jobs.benchmarks import FetchBenchmarks
from tiertune.jobs.data import FetchData, Ingest
from tiertune.jobs.evaluation import Evaluate, Gate, Predict
from tiertune.jobs.generation import REPLIES, Generate
from tiertune.jobs.journal import STORED_ONLY, journal_path
from tiertune.jobs.model_files import is_notice
from tiertune.jobs.models import FetchModel
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train

Workflow = Callable[[Path, Path, Json], None]
"""Builds a target in a folder, with these settings given on the command line."""

_HOLD_TIMES = ("training_metadata.json", "run.json", "timings.jsonl", "checkpoint/")
_FOR_REPLAY = "replay/"
_JUDGING = {job.stage for job in (FetchBenchmarks, Predict, Evaluate, Gate)}


def reproduce(original: Lineage, scratch: Path, workflow: Workflow) -> Json:
    for path, problem in check_model(original).faults.items():
        raise UserError(f"{shown(path)} {problem}. `tiertune verify` lists all that is at fault.")
    if scratch.exists() and (scratch.is_file() or any(scratch.iterdir())):
        raise UserError(f"--scratch: {scratch} is in use. Name a new or an empty folder.")
    results = ResultsFolder.around(original.folder) or ResultsFolder(Path.cwd() / RESULTS)
    replays, tier = Conditions.of_tiers(original, results), original.tier_name
    # Replay points change no weight, and would fill the scratch folder.
    settings = {name: replay.settings | {"replay_points": 0} for name, replay in replays.items()}
    tiers = {name: original.config["tiers"][name] | settings[name] for name in replays}
    # The evaluation has no part in a model, and its benchmarks would be fetched before the training.
    # Only its subgroups stay, since rows carry their values.
    read = (one.request.settings.get("subgroups", []) for one in original.by_name(Ingest.stage).values())
    evaluation = {"subgroups": max(read, key=len)}
    config = original.config | {"evaluation": evaluation, "tiers": _label_list_reader(original) | tiers}
    project = _lay_out(original, config, results, plain(scratch))
    replay, steps = replays[tier], original.trial_steps
    target = RESULTS / tier / ("trial" if steps else "final")
    # The memory is given to a whole workflow, so tiers that had different amounts get one each.
    apart = len({one.memory_bytes for one in replays.values()}) > 1
    for name in parents_first(tiers) if apart else [tier]:
        with mock.patch.dict(os.environ, replays[name].variables | {STORED_ONLY: "1"}):
            wanted = target if name == tier else RESULTS / name / "final"
            workflow(wanted, project, {"trial_steps": steps} if steps else {})

    rebuilt = Lineage.sealed(project / target)
    before, after = _outputs(original), _outputs(rebuilt)
    unlike = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    superseded = unlike & _superseded(original, rebuilt)
    different = sorted(unlike - superseded)
    changes = compare(original, rebuilt)["changes"]
    for setting in settings[tier]:
        changes["config"].pop(f"tiers.{tier}.{setting}", None)
    return {
        "ok": not different,
        "original": shown(original.folder),
        "identical": [name for name in before if name not in unlike],
        "different": different,
        "superseded": sorted(superseded),
        "replayed": replay.settings | {"memory_bytes": replay.memory_bytes},
        "not_replayed": [
            limit if name == tier else f"{name}: {limit}"
            for name in replays
            for limit in replays[name].limits
        ],
        "taken_as_given": original.given_starts,
        "changes": {topic: changes[topic] for topic in changes if topic != "files"},
    }


def check_model(original: Lineage) -> Findings:
    """What is trained again is compared with the records, so the original must agree with those."""
    if original.head.request.stage != Publish.stage:
        raise UserError(f"{shown(original.folder)} is not a tier's final/ or trial/. Name one of those.")
    findings = Findings()
    if is_sealed(original.folder):
        check_sealed(original.folder, None, findings)
    else:
        for name, digest in original.head.subjects.items():
            findings.expect(original.folder / name, digest)
    return findings


def _label_list_reader(original: Lineage) -> Json:
    """A tier that is never built, in place of the unrecorded one for which sources were read with lists."""
    ingested = original.by_name(Ingest.stage)
    sources = [name for name in ingested if ingested[name].request.settings.get("label_lists")]
    tier = {"model": "unused", "task": "classification", "problem_type": "multi_label"}
    return (
        {"label-lists": tier | {"sources": None if len(sources) == len(ingested) else sources}}
        if sources
        else {}
    )


def _lay_out(original: Lineage, config: Json, results: ResultsFolder, scratch: Path) -> Path:
    """A project with the recorded config and revisions, and the recorded inputs and no others."""
    statements = _behind_the_weights(original).values()
    inputs = [
        (role, digest, place)
        for role, digest, place in outside_inputs(statements)
        if not is_stray(role, results.locate(place), statements)
    ]
    try:
        inputs += (image for statement in statements for image in image_inputs(statement, results))
    except Damaged as error:
        raise UserError(f"{error}, so the image files behind this model are not known.") from None
    for _, digest, place in inputs:
        if results.locate(place).is_file() and sha256_file(results.locate(place)) != digest:
            raise UserError(
                f"{shown(results.locate(place))} has changed since {shown(original.folder)} was made from "
                f"it. Put back the file whose SHA-256 is {digest}."
            )

    places = {Path(os.path.normpath(place)): role for role, _, place in inputs}
    places |= {Path(os.path.normpath(config["container"])): "image"} if config["container"] else {}
    # Deep enough that a path which starts with `..` stays inside the scratch folder.
    project = scratch.joinpath(*["project"] * max((place.parts.count("..") for place in places), default=0))
    project.mkdir(parents=True, exist_ok=True)
    for place, role in places.items():
        # What is missing is left for the workflow, which fetches it or names it.
        if not place.is_absolute() and results.locate(place).is_file():
            (project / place).parent.mkdir(parents=True, exist_ok=True)
            if role.startswith("raw/"):  # A download may be written there, so it cannot be a link.
                shutil.copyfile(results.locate(place), project / place)
            else:
                (project / place).symlink_to(results.locate(place).resolve())

    for name, statement in original.by_name(Generate.stage).items():
        try:
            replies = results.checked(statement, REPLIES)
        except Damaged as error:
            raise UserError(f"{error}, so the teacher's replies behind this model are not known.") from None
        with atomic(project / journal_path(name)) as draft:
            shutil.copyfile(replies, draft)

    (project / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    with chdir(project):
        _pin_revisions(original)
    return project


def _pin_revisions(original: Lineage) -> None:
    config = original.config
    local = Data.model_validate(config["data"]).local_teachers if original.by_name(Generate.stage) else {}
    teachers = {name: teacher.model_dump() for name, teacher in local.items()}
    for label, statement in original.statements.items():
        stage, commit = statement.request.stage, statement.request.settings.get("revision")
        asked: dict[str, Any]
        if commit and stage == FetchModel.stage:
            asked = (config["tiers"] | teachers)[label.partition(".")[2]]
            write_pin("models", asked["model"], asked["revision"], commit)
        elif commit and stage == FetchData.stage:
            asked = (config["data"]["sources"] | config["data"]["benchmarks"])[label.partition(".")[2]]
            write_pin("datasets", asked["hub"], asked["revision"], commit)


def _behind_the_weights(build: Lineage) -> dict[str, Statement]:
    """A parent's merged model may have waited for its gates."""
    return {label: one for label, one in build.statements.items() if one.request.stage not in _JUDGING}


def _outputs(build: Lineage) -> dict[str, str]:
    return {
        f"{label}/{name}": digest
        for label, statement in _behind_the_weights(build).items()
        for name, digest in statement.subjects.items()
        if not name.startswith((*_HOLD_TIMES, _FOR_REPLAY))
    }


def _superseded(original: Lineage, rebuilt: Lineage) -> set[str]:
    """Reports and intermediate files of the stages that this release builds differently.

    The corpus, the tokens and the model are never among them, whichever stage made them.
    """
    files, essential = set(), set()
    for build, other in ((original, rebuilt), (rebuilt, original)):
        model = {digest for name, digest in build.head.subjects.items() if not is_notice(name)}
        readers = (one for stage in (Encode, Train) for one in build.by_name(stage.stage).values())
        read = (one.request.inputs.values() for one in readers)
        substance = model.union(*read)
        for label, one in build.statements.items():
            if other.statements.get(label, one).request.version != one.request.version:
                files |= {f"{label}/{name}" for name in one.subjects}
            essential |= {f"{label}/{name}" for name, digest in one.subjects.items() if digest in substance}
    return files - essential
