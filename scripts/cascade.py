"""The predictions of a cascade's tiers to its thresholds and its page."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from tiertune.chain.runner import Work, run
from tiertune.chain.seals import INHERITED
from tiertune.chain.store import subjects
from tiertune.errors import UserError, exit_on_user_error
from tiertune.evaluation.cascade_page import cascade_page, summary_lines
from tiertune.evaluation.cascade_report import Member, cascade_report
from tiertune.evaluation.notes import teachers_of
from tiertune.evaluation.outcomes import read_pairs
from tiertune.files import read_json, write_json
from tiertune.jobs.cascade import THRESHOLDS, Certify
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.models import FetchModel
from tiertune.logs import NOTICE
from tiertune.records import read_origins, read_records
from tiertune.serving.published import model_digest

log = logging.getLogger("tiertune.cascade")


def member(job: Evaluate) -> Member:
    from tiertune.modeling.architecture import skeleton, text_layers

    layers = text_layers(skeleton(job.base_model.model_folder, job.tier)).values()
    parameters = sum(parameter.numel() for layer in layers for parameter in layer.parameters())
    final = job.publish_of(job.name).folder
    return Member(job.name, job.tier.model, model_digest(final, subjects(final)), parameters)


def refuse_unless_asked_as_in_use(job: Evaluate, held_out: Path) -> None:
    """An evaluation asks for reasoning where the reference has some. A new row has no reference."""
    label = job.project.config.evaluation.label
    if job.tier.task != "chat" or (label and label.choices):
        return
    from tiertune.modeling.prompts import Prompts, Unencodable, last_answer

    prompts = Prompts.load(job.publish_of(job.name).folder, job.tier)
    for row in (row for row in read_records(held_out) if job.tier.reads(row.source)):
        with suppress(Unencodable):
            if prompts.question(row) != prompts.ids(last_answer(row)[0], row.tools):
                raise UserError(
                    f"{job.name} was evaluated with reasoning only where the reference has some, which "
                    "cannot be done for new rows, so a bound would not carry over. Give every answer its "
                    f"reasoning, or set `tiers.{job.name}.thinking: false` or `evaluation.label.choices`."
                )


def certify(job: Certify, work: Work) -> None:
    config, tiers, corpus = job.project.config, job.needs(), Curate(job.project).folder
    for tier in tiers:
        refuse_unless_asked_as_in_use(tier, corpus / "eval.jsonl")
    bases = [base for base in job.upstream() if isinstance(base, FetchModel)]
    outside = [base for base in bases if base.start_folder or base.outputs(INHERITED)]
    report = cascade_report(
        job.cascade,
        list(map(member, tiers)),
        [read_pairs(tier.folder / "predictions.jsonl") for tier in tiers],
        read_origins(corpus / "origins.jsonl"),
        seed=config.seed,
        outside_starts=sorted({base.start_folder or base.tier.model for base in outside}),
        teachers=teachers_of(read_json(corpus / "summary.json")),
    ) | {"project": config.project, "answering": job.settings()["answering"]}
    write_json(work.out / THRESHOLDS, report)
    (work.out / "report.html").write_text(cascade_page(report), encoding="utf-8")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Certify.from_command_line()
        run(job, partial(certify, job))
        lines = summary_lines(read_json(job.folder / THRESHOLDS))
        log.log(NOTICE, "%s", "\n  ".join([*lines, f"See {job.published()['report.html']}"]))
