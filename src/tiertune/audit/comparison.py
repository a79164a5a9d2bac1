"""Names what differs between two builds."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tiertune.audit.lineage import Lineage, outside_inputs
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.differences import differences
from tiertune.config import Tier
from tiertune.config.unkeyed import UNKEYED
from tiertune.files import Json, sha256_file
from tiertune.jobs.data import Curate, Ingest
from tiertune.jobs.models import START, FetchModel
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train
from tiertune.records import IMAGES, Origin, read_origins

_ORIGINS = "origins.jsonl"


def compare(a: Lineage, b: Lineage) -> Json:
    """Under `changes`, each topic maps what differs to its value in `a` and in `b`."""
    tier = a.tier_name if a.tier_name == b.tier_name else "*"
    first, second = _facts(a, tier), _facts(b, tier)
    changes = {topic: _paired(first[topic], second[topic]) for topic in first}
    changes["config"] = {key: pair for key, pair in changes["config"].items() if not _is_only_new(key, pair)}
    return {"a": shown(a.folder), "b": shown(b.folder), "rows": _rows(a, b), "changes": changes}


def _facts(build: Lineage, tier: str) -> dict[str, Json]:
    config, train = build.config, build.of(Train.stage)
    model = build.of(FetchModel.stage).request
    stretches = [stretch for statement in build.statements.values() for stretch in statement.stretches]
    templates = build.of(Encode.stage).subjects.items()
    learnt_from = (START, f"{Score.stage}/")
    return {
        "config": {key: config[key] for key in ("project", "seed", "data")}
        | {"tiers": {tier: config["tiers"][build.tier_name]}, "trial_steps": build.trial_steps},
        "raw_files": {
            place.as_posix(): digest
            for role, digest, place in outside_inputs(build.statements.values())
            if role.startswith("raw/")
        }
        | {
            f"the image files of {name}": ingest.request.found[IMAGES]
            for name, ingest in build.by_name(Ingest.stage).items()
            if IMAGES in ingest.request.found
        },
        "model": model.settings
        | model.found.get("files", {})
        | {role: digest for role, digest in train.request.inputs.items() if role.startswith(learnt_from)}
        | {name: digest for name, digest in templates if "chat_template" in name},
        "code": _gathered(
            {key: one[key] for key in ("tiertune", "code_digest", "commit")} for one in stretches
        ),
        "versions": _gathered(one["packages"] | {"image": one["image_digest"]} for one in stretches),
        "runtime": train.request.found
        | _gathered({key: one["hardware"][key] for key in ("cpu", "gpus")} for one in train.stretches),
        "files": build.head.subjects,
    }


def _is_only_new(key: str, pair: Json) -> bool:
    """A setting that one release did not have, at the value that stands for how that release behaved."""
    name = key.rpartition(".")[2]
    olds = [*UNKEYED.values(), {"distill_top_k": Tier.model_fields["distill_top_k"].default}]
    return any(list(pair.values()) in ([None, old.get(name)], [old.get(name), None]) for old in olds)


def _gathered(stretches: Iterable[Json]) -> Json:
    """Each key's value, or all its values where the stages or stretches of one build disagree."""
    values: dict[str, list[Any]] = {}
    for stretch in stretches:
        for key, value in stretch.items():
            if value not in values.setdefault(key, []):
                values[key].append(value)
    return {key: seen[0] if len(seen) == 1 else sorted(seen, key=str) for key, seen in values.items()}


def _paired(a: Json, b: Json) -> Json:
    return {key: {"a": before, "b": after} for key, (before, after) in differences(a, b).items()}


def _rows(a: Lineage, b: Lineage) -> Json | None:
    """None where the corpora differ and the rows of one are not at hand."""
    before: Mapping[str, Origin] | None = {}
    after: Mapping[str, Origin] | None = {}
    if a.of(Curate.stage).subjects[_ORIGINS] != b.of(Curate.stage).subjects[_ORIGINS] or _sources(
        a
    ) != _sources(b):
        folders = list(filter(None, map(ResultsFolder.around, (a.folder, b.folder, Path()))))
        before, after = _origins(a, folders), _origins(b, folders)
    if before is None or after is None:
        return None
    return {
        "added": [asdict(row) for row in after.values() if row.id not in before],
        "removed": [asdict(row) for row in before.values() if row.id not in after],
        "moved": [asdict(row) for row in after.values() if before.get(row.id, row).split != row.split],
    }


def _origins(build: Lineage, folders: Iterable[ResultsFolder]) -> dict[str, Origin] | None:
    """A model that was copied out of its project may still have its corpus in the other's store."""
    corpus, sources = build.of(Curate.stage), _sources(build)
    for results in folders:
        path = results.locate(corpus.request.folder / _ORIGINS)
        if path.is_file() and sha256_file(path) == corpus.subjects[_ORIGINS]:
            return {row.id: row for row in read_origins(path) if not sources or row.source in sources}
    return None


def _sources(build: Lineage) -> list[str] | None:
    return build.of(Encode.stage).request.settings.get("sources")
