"""A tier's predictions to report.json, report.html and predictions.jsonl."""

import logging
from collections import Counter
from functools import partial

from tiertune.audit.ancestry import Ancestry
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.placeholder import write_placeholder
from tiertune.chain.project import RESULTS
from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.evidence import Evidence, Production
from tiertune.evaluation.notes import method_notes, synthetic_notes, teachers_of
from tiertune.evaluation.outcomes import write_pairs
from tiertune.evaluation.pages import Background, summary_lines, tier_page
from tiertune.evaluation.report import build_report
from tiertune.files import read_json, write_json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.logs import NOTICE

log = logging.getLogger("tiertune.evaluate")


def describe_production(job: Evaluate) -> Production | None:
    if not (model := job.predict.production):
        return None
    files, complete = model.trained_id_files(job.project.digests)
    trained = {row for path in files.values() for row in path.read_text(encoding="utf-8").split()}
    return Production(model.tier.model, trained, complete)


def evaluate(job: Evaluate, work: Work) -> None:
    config, corpus, trained = job.project.config, Curate(job.project).folder, job.train.folder

    results = ResultsFolder(RESULTS.absolute())
    ancestry = Ancestry.of(Lineage.stored(job.publish_of(job.name).folder, results), results)
    inherited = {row for _, rows in ancestry.rows for row in rows}
    evidence = Evidence(
        job.predict.folder,
        corpus,
        job.evaluation,
        job.tier.dpo_beta,
        inherited,
        job.tier.reads,
        describe_production(job),
    )
    report = build_report(
        evidence,
        job.evaluation,
        names={"project": config.project, "tier": job.tier_name, "model": job.tier.model},
        best_step=read_json(trained / "run.json")["best_step"],
        seed=config.seed,
        test_sources=[name for name, source in config.data.sources.items() if source.split == "test"],
        started_from=job.tier.start_from,
        unknown_starts=sorted(ancestry.unknown),
    )
    teachers = teachers_of(read_json(corpus / "summary.json"))
    report["notes"] += synthetic_notes(
        {name: model for name, model in teachers.items() if job.tier.reads(name)},
        Counter(pair.source for pair in evidence.pairs),
    )
    report["notes"] += method_notes(job.tier.method, job.start_adapter is not None)
    write_json(work.out / "report.json", report)
    write_pairs(work.out / "predictions.jsonl", evidence.pairs)

    background = Background(corpus, job.encode.folder, trained, job.upstream_statements())
    (work.out / "report.html").write_text(tier_page(report, evidence.pairs, background), encoding="utf-8")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Evaluate.from_command_line()
        run(job, partial(evaluate, job))
        write_placeholder()
        log.log(
            NOTICE,
            "%s",
            "\n  ".join([*summary_lines(read_json(job.folder / "report.json")), f"See {job.page}"]),
        )
