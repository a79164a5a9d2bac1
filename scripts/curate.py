"""Make one corpus of every source's rows."""

import logging
from contextlib import ExitStack
from functools import partial

from tiertune.chain.placeholder import write_placeholder
from tiertune.chain.runner import Work, run
from tiertune.data.corpus import Corpus
from tiertune.data.curation import assign_sides, keep_in_training
from tiertune.data.reasons import Reason
from tiertune.data.report import write_report
from tiertune.data.summary import (
    refuse_empty_corpus,
    refuse_faulty_sources,
    refuse_unknown_subgroups,
    summarise,
)
from tiertune.data.synthetic import describe_synthetic
from tiertune.data.writing import write_kept, write_rejected
from tiertune.errors import exit_on_user_error
from tiertune.files import write_json
from tiertune.jobs.data import Curate, Ingest
from tiertune.jobs.generation import SHOWN, generated_sources
from tiertune.logs import NOTICE

log = logging.getLogger("tiertune.curate")


def curate(job: Curate, work: Work) -> None:
    data, seed = job.project.config.data, job.project.config.seed
    sources = {name: Ingest(job.project, name).folder for name in data.sources}
    benchmarks = {name: Ingest(job.project, name).folder for name in sorted(data.benchmarks)}
    with ExitStack() as stack:
        corpus = Corpus(sources, stack)
        for rows in (corpus, Corpus(benchmarks, stack)):
            refuse_faulty_sources(rows, data.max_rejected_fraction)
        refuse_unknown_subgroups(sources.values())

        keep_in_training(corpus, (one.folder / SHOWN for one in generated_sources(job.project)))
        overlaps, warnings = assign_sides(corpus, benchmarks, data, seed, work.scratch, stack)
        refuse_empty_corpus(corpus)
        write_kept(corpus, work.out)
        write_rejected(corpus, work.out)
        summary = summarise(corpus, data, sources | benchmarks, overlaps, warnings)
        describe_synthetic(summary, corpus, generated_sources(job.project), seed)
    if receipts := work.request.settings.get("forgotten"):
        rows_left_out = sum(
            source["reasons"].get(Reason.FORGOTTEN, 0) for source in summary["sources"].values()
        )
        summary["forgotten"] = {"rows": rows_left_out, "receipts": receipts}
    write_json(work.out / "summary.json", summary)
    write_report(work.out / "report.html", summary)

    for warning in summary["warnings"]:
        log.warning("Warning: %s", warning)
    tests = f"{summary['test']} test, " * bool(summary["test"])
    log.log(
        NOTICE, f"Read %(read)d rows: %(train)d train, %(eval)d eval, {tests}%(rejected)d rejected.", summary
    )


if __name__ == "__main__":
    with exit_on_user_error():
        job = Curate.from_command_line()
        run(job, partial(curate, job))
        write_placeholder()
