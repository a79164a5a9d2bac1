"""A model's bill of materials: a CycloneDX 1.6 ML-BOM. Its library has no classes for a model card."""

import uuid
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import tiertune
from tiertune.audit.bundle.subject import Subject
from tiertune.audit.lineage import is_stored
from tiertune.chain.provenance import timestamp
from tiertune.chain.store import Statement
from tiertune.files import Json
from tiertune.jobs.benchmarks import REVISIONS, FetchBenchmarks
from tiertune.jobs.licences import is_non_commercial
from tiertune.jobs.model_files import WEIGHT_SUFFIXES
from tiertune.jobs.models import FetchModel
from tiertune.jobs.recorded_sources import RecordedSource
from tiertune.jobs.training import Publish, Train

_MODEL = "machine-learning-model"
_ROOT = "model"


def bill_of_materials(subject: Subject, results: Json | None, intended_use: str | None) -> Json:
    parts = [*_models(subject), *map(_dataset, subject.sources), *_benchmarks(subject), *_libraries(subject)]
    components = {part["bom-ref"]: part for part in parts}
    needed = [ref for ref, part in components.items() if part.get("scope") != "excluded"]
    model = _published(_ROOT, subject.model.of(Publish.stage), subject.model.head)
    return {
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": timestamp(),
            "tools": {
                "components": [{"type": "application", "name": "tiertune", "version": tiertune.__version__}]
            },
            "component": model | {"modelCard": _model_card(subject, results, intended_use)},
        },
        "components": list(components.values()),
        "dependencies": [{"ref": _ROOT, "dependsOn": needed}],
    }


def _model_card(subject: Subject, results: Json | None, intended_use: str | None) -> Json:
    own = results and (results["quantized"] or results)
    tables = {"eval": own, **{f"test: {name}": part for name, part in own["tests"].items()}} if own else {}
    figures = [
        {"type": name, "value": str(metric["tuned"]), "slice": rows}
        for rows, table in tables.items()
        for name, metric in table["metrics"].items()
        if metric["tuned"] is not None
    ]
    trained_on = [{"ref": _dataset(one)["bom-ref"]} for one in subject.sources if one.use == "training"]
    return {
        "modelParameters": {
            "approach": {"type": "supervised"},
            "task": subject.metadata["task"],
            "datasets": trained_on,
        },
        "quantitativeAnalysis": {"performanceMetrics": figures},
        "considerations": {
            "useCases": [intended_use] if intended_use else [],
            "technicalLimitations": list(subject.terms.warnings()),
        },
    }


def _published(ref: str, publish: Statement, holder: Statement) -> Json:
    """`holder` is the build with its files: `publish` itself, or an export."""
    settings = publish.request.settings
    return {
        "type": _MODEL,
        "bom-ref": ref,
        "name": f"{settings['project']} {settings['tier']}",
        "version": holder.request.folder.name,
        "components": _files(holder.subjects),
    }


def _models(subject: Subject) -> Iterator[Json]:
    """The base models, and the parents and teachers."""
    own_base, licence = subject.model.of(FetchModel.stage), subject.terms.base_licence
    # Tiers may share a base, and the last component under a reference stands.
    for one in (*subject.statements.values(), own_base):
        request = one.request
        if request.stage == Publish.stage and one.digest != subject.model.of(Publish.stage).digest:
            yield _published(f"model:{request.folder.name}", one, one)
        elif request.stage == FetchModel.stage and not any(map(is_stored, one.places.values())):
            name, commit = request.settings["model"], request.settings.get("revision")
            weights = {
                file: digest
                for file, digest in request.found["files"].items()
                if file.endswith(WEIGHT_SUFFIXES)
            }
            yield {
                "type": _MODEL,
                "bom-ref": f"base:{name}@{commit or request.folder.name}",
                "name": name,
                **(_on_the_hub(name, commit) if commit else {}),
                **_licensed(licence if one is own_base else None),
                "components": _files(weights),
            }


def _dataset(source: RecordedSource) -> Json:
    facts = [("use", source.use), *(("file-sha256", digest) for digest in source.digests)]
    facts += [("non-commercial", "true")] if any(map(is_non_commercial, source.licences)) else []
    facts += [("synthetic", "true"), ("teacher", source.teacher)] if source.teacher else []
    return {
        "type": "data",
        "bom-ref": f"data:{source.label}",
        "name": source.name,
        "scope": "required" if source.use == "training" else "excluded",
        **(_on_the_hub(source.hub, source.commit) if source.hub and source.commit else {}),
        **_licensed(*source.licences),
        "externalReferences": [
            {"type": "distribution", "url": quote(url, safe="%/:@[]+=,")} for url in source.urls
        ],
        "data": [{"type": "dataset", "name": source.name}],
        "properties": [{"name": f"tiertune:{name}", "value": value} for name, value in facts],
    }


def _benchmarks(subject: Subject) -> Iterator[Json]:
    fetches = (one for one in subject.statements.values() if one.request.stage == FetchBenchmarks.stage)
    for name, commits in (pair for one in fetches for pair in one.request.found.get(REVISIONS, {}).items()):
        for commit in filter(None, commits.values()):
            named = {
                "type": "data",
                "bom-ref": f"benchmark:{name}@{commit}",
                "name": name,
                "scope": "excluded",
            }
            yield named | _on_the_hub(name, commit)


def _libraries(subject: Subject) -> Iterator[Json]:
    for stretch in subject.model.of(Train.stage).stretches:
        for name, version in stretch["packages"].items():
            kind = "generic" if name == "python" else "pypi"
            purl = f"pkg:{kind}/{name.replace('_', '-')}@{quote(version, safe='')}"
            yield {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def _on_the_hub(repository: str, commit: str) -> Json:
    return {"version": commit, "purl": f"pkg:huggingface/{quote(repository)}@{commit}"}


def _licensed(*licences: str | None) -> Json:
    """By `name`, since a config or a card may hold any text, and `id` takes only SPDX's."""
    named = [{"license": {"name": licence}} for licence in licences if licence]
    return {"licenses": named} if named else {}


def _files(digests: Mapping[str, str]) -> list[Json]:
    return [
        {"type": "file", "name": name, "hashes": [{"alg": "SHA-256", "content": digest}]}
        for name, digest in digests.items()
    ]
