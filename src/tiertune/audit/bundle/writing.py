"""Writes the documents of a bundle, records them, seals them and zips them."""

import shutil
import tempfile
import zipfile
from importlib.resources import files
from pathlib import Path

from tiertune.audit.bundle import figures
from tiertune.audit.bundle.bom import bill_of_materials
from tiertune.audit.bundle.subject import Subject
from tiertune.audit.results_folder import shown
from tiertune.audit.sealed import BUILDER_SIGNATURES, BUNDLE_STAGE, WITHHELD
from tiertune.audit.staleness import stale_results
from tiertune.cards import render_card
from tiertune.chain.environment import describe_environment
from tiertune.chain.provenance import statement, timestamp, write_statement
from tiertune.chain.seals import PROVENANCE, is_sealed, seal
from tiertune.chain.signing import key_id, payload_digest, sign
from tiertune.chain.store import STATEMENT, Request
from tiertune.config import Config
from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.files import Json, atomic, files_under, read_json, sha256_file, write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import REPORT, Convert
from tiertune.jobs.model_files import CARD, WEIGHT_SUFFIXES
from tiertune.jobs.training import Publish

_VERSION = 1


def write_bundle(subject: Subject, config: Config | None, out: Path) -> Json:
    """`config` is today's, if the project has one. It gives the key, and may give the intended use."""
    _refuse_unfit(out)
    key = subject.results.root / config.signing_key.expanduser() if config and config.signing_key else None
    signer = key_id(key) if key else None
    intended_use = (config and config.intended_use) or subject.model.config.get("intended_use")
    caveats = _caveats(subject, config)
    with tempfile.TemporaryDirectory(prefix="tiertune-bundle-") as temporary:
        build, sealed = Path(temporary, "build"), Path(temporary, "sealed")
        build.mkdir()
        _write_documents(subject, intended_use, caveats, build)
        _keep_earlier_signatures(subject, key, build / BUILDER_SIGNATURES)
        _record(subject, intended_use, build)
        own = {f"{BUNDLE_STAGE}.{subject.model.tier_name}": build / STATEMENT}
        seal(build, subject.record_files() | own, key, sealed)
        contents = files_under(sealed)
        with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, path in contents.items():
                archive.write(path, name)
    return {
        "path": shown(out),
        "sha256": sha256_file(out),
        "model": shown(subject.model.folder),
        "files": list(contents),
        "signed_by": signer,
        "tier": subject.model.tier_name,
        "has_results": subject.evaluation is not None,
        "warnings": [*caveats, *subject.terms.warnings()],
    }


def _refuse_unfit(out: Path) -> None:
    if out.suffix.lower() != ".zip" or out.is_dir():
        raise UserError(f"{shown(out)} is not a name for the bundle. Name a file that ends in .zip.")
    if (out.parent / PROVENANCE).is_dir() and is_sealed(out.parent):
        raise UserError(f"{shown(out.parent)} is sealed, and a file added to it is a fault. Write elsewhere.")


def _caveats(subject: Subject, config: Config | None) -> list[str]:
    """What a reader would wrongly assume of the bundle, were it not said."""
    caveats = []
    if subject.no_report:
        caveats.append(f"There are no results or gates of this model here. {subject.no_report}")
    elif config:
        recorded = subject.statement(Evaluate.stage).request.settings
        if config.evaluation.changes() != {
            key: recorded[key] for key in recorded if key in Evaluation.model_fields
        }:
            caveats.append(
                "The results and gates are stale: the config's `evaluation` has changed since the report."
            )
    is_export = subject.model.head.request.stage != Publish.stage
    if subject.evaluation and is_export and not subject.quantized_report:
        caveats.append("The results and gates here were measured on final/, and not on this export of it.")
    if subject.model.head.request.stage == Convert.stage:
        caveats += filter(None, [read_json(subject.file(Convert.stage, REPORT)).get("warning")])
    if stale := stale_results(subject.results).get(subject.model.folder):
        caveats.append(f"{subject.model.folder.name} {stale.reason}.")
    if subject.withheld:
        caveats.append(
            f"These records are left out, since the files that they name may be named after patients: "
            f"{', '.join(subject.withheld)}. The digests of those files are kept."
        )
    return caveats


def _write_documents(subject: Subject, intended_use: str | None, caveats: list[str], folder: Path) -> None:
    data = figures.data_summary(read_json(subject.file(Curate.stage, "summary.json")), subject.sources)
    write_json(folder / "data-summary.json", data)
    results = None
    if subject.evaluation:
        report = read_json(subject.file(Evaluate.stage, "report.json"))
        results = figures.results(report, subject.quantized_report)
        write_json(folder / "results.json", results)
    write_json(folder / "ml-bom.cdx.json", bill_of_materials(subject, results, intended_use))
    shutil.copyfile(subject.file(Publish.stage, CARD), folder / "training.md")
    made = subject.model.head.subjects.items()
    fields = {
        "metadata": subject.metadata,
        "label": subject.model.label,
        "weights": {name: digest for name, digest in made if name.endswith((*WEIGHT_SUFFIXES, ".gguf"))},
        "intended_use": intended_use,
        "caveats": caveats,
        "results": results,
        "data": data,
        "sources": subject.sources,
        "terms": subject.terms.in_markdown(),
    }
    card = render_card(files(__package__).joinpath("card.md.jinja"), subject.terms.header, fields)
    (folder / CARD).write_text(card, encoding="utf-8")


def _keep_earlier_signatures(subject: Subject, key: Path | None, path: Path) -> None:
    """Those that the model was published with, unless today's key gives the same."""
    records = subject.record_files()
    same = set(sign(records.values(), key).splitlines(keepends=True)) if key else set()
    wanted = {subject.statements[label].digest for label in records}
    lines = dict.fromkeys(line for line in subject.signature_lines() if line not in same)
    if kept := [line for line in lines if payload_digest(line) in wanted]:
        path.write_bytes(b"".join(kept))


def _record(subject: Subject, intended_use: str | None, build: Path) -> None:
    """The bundle's own statement, which ties its documents to the records that they were made from."""
    places, digests = {}, {}
    for label, one in subject.statements.items():
        role = f"{PROVENANCE}/{label}.json"
        places[role], digests[role] = one.request.folder / STATEMENT, one.digest
    withheld = {label: [one.digest, *one.subjects.values()] for label, one in subject.withheld.items()}
    request = Request(BUNDLE_STAGE, _VERSION, {"intended_use": intended_use, WITHHELD: withheld}, digests)
    outputs = {name: sha256_file(path) for name, path in files_under(build).items()}
    stretches = [{"started": timestamp(), **describe_environment(None)}]
    about = {
        "name": subject.model.tier_name,
        "config": subject.model.config,
        "trial_steps": subject.model.trial_steps,
    }
    write_statement(build, statement(about, request, places, outputs, stretches))
