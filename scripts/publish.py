"""Put a trained model together with its tokenizer, model card and audit record."""

import logging
import os
import shutil
from functools import partial

from tiertune.audit.staleness import report_stale
from tiertune.chain.project import RESULTS, SNAPSHOT
from tiertune.chain.publishing import earlier_statements
from tiertune.chain.runner import Work, run
from tiertune.chain.seals import INHERITED
from tiertune.chain.store import Statement
from tiertune.errors import exit_on_user_error
from tiertune.files import Json, link_or_copy, read_json, write_json
from tiertune.jobs.licences import Terms
from tiertune.jobs.model_files import stated_licence
from tiertune.jobs.models import starts_without_records
from tiertune.jobs.recorded_sources import recorded_sources
from tiertune.jobs.training import CONTINUES, Publish
from tiertune.training.card import model_card
from tiertune.training.metadata import name_base_model, training_metadata

log = logging.getLogger("tiertune.publish")


def describe_start(job: Publish) -> Json | None:
    """None for a tier that starts from a plain base model."""
    base = job.base_model
    if not (job.tier.start_from or base.maker or base.outputs(INHERITED)):
        return None
    return {
        "name": job.tier.start_from or job.tier.model,
        "kind": "adapter" if job.start_adapter else "model",
        "has_records": not starts_without_records(base.receipt.request),
    }


def describe_terms(job: Publish) -> Json:
    cards = job.base_model.licence_card().values()
    statements = {label: Statement.read(path) for label, path in earlier_statements(job).items()}
    terms = Terms.of(next(map(stated_licence, cards), {}), recorded_sources(statements))
    for warning in terms.warnings():
        log.warning("%s  %s", job.name, warning)
    return terms.as_json()


def publish(job: Publish, work: Work) -> None:
    inputs = job.inputs()
    for role, path in inputs.items():
        if role.startswith(("train/model/", "encode/tokenizer/")) or role == "train/metrics.jsonl":
            link_or_copy(path, work.out / path.name)
    for path in job.licence_files().values():
        shutil.copyfile(path, work.out / path.name)
    base = read_json(inputs["fetch_model/model.json"])
    name_base_model(work.out, base)

    corpus, encoding = (read_json(inputs[role]) for role in ("curate/summary.json", "encode/encoding.json"))
    metadata = training_metadata(
        job.project.config,
        job.tier_name,
        base=base,
        start=describe_start(job),
        run=read_json(inputs["train/run.json"]),
        tokens=read_json(inputs["encode/statistics.json"]),
        continues=job.train.receipt.request.found.get(CONTINUES),
    ) | {key: encoding.get(key) for key in ("classes", "vocabulary_size")}
    metadata |= {"terms": describe_terms(job), "forgotten": corpus.get("forgotten")}
    write_json(work.out / "training_metadata.json", metadata)
    card = model_card(metadata, corpus, encoding)
    (work.out / "README.md").write_text(card, encoding="utf-8")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Publish.from_command_line()
        run(job, partial(publish, job))
        if SNAPSHOT not in os.environ:  # The workflow says it at its end, when it has built what it will.
            report_stale(RESULTS.absolute())
