"""Make one corpus of every source's rows."""

import logging
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from tiertune.chain.runner import Work, run
from tiertune.data.corpus import EVAL, TEST, Corpus
from tiertune.data.duplicates import remove_exact_duplicates, remove_near_duplicates
from tiertune.data.overlap import remove_benchmark_overlap, remove_overlap
from tiertune.data.reasons import Reason
from tiertune.data.report import write_report
from tiertune.data.splitting import mix, split, tie
from tiertune.data.summary import (
    refuse_empty_corpus,
    refuse_faulty_sources,
    refuse_unknown_subgroups,
    summarise,
)
from tiertune.data.twins import Twins
from tiertune.data.writing import write_kept, write_rejected
from tiertune.errors import exit_on_user_error
from tiertune.files import write_json
from tiertune.jobs.data import Curate, Ingest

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

        def spill() -> IO[bytes]:
            return stack.enter_context(TemporaryFile(dir=work.scratch))

        def remove_duplicates(twins: Twins) -> None:
            remove_exact_duplicates(corpus, twins)
            if data.remove_near_duplicates:
                remove_near_duplicates(corpus, twins, spill())

        # Test rows take their twins out of the other sides, and have no further say in them.
        is_test = corpus.sides == TEST
        if is_test.any():
            twins = Twins(corpus, data.twin_threshold, spill())
            remove_overlap(corpus, twins, TEST, Reason.OVERLAPS_TEST)
            with corpus.without(~is_test):
                remove_duplicates(twins)
                tie(corpus, twins)
        with corpus.without(is_test):
            twins = Twins(corpus, data.twin_threshold, spill())
            overlaps = {
                name: remove_benchmark_overlap(corpus, twins, build) for name, build in benchmarks.items()
            }
            remove_overlap(corpus, twins, EVAL, Reason.OVERLAPS_EVAL)
            remove_duplicates(twins)
            warnings = split(corpus, twins, data.eval_fraction, seed)
        mix(corpus, data.sources, seed)

        refuse_empty_corpus(corpus)
        write_kept(corpus, work.out)
        write_rejected(corpus, work.out)
        summary = summarise(corpus, data, sources | benchmarks, overlaps, warnings)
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
    log.info(f"Read %(read)d rows: %(train)d train, %(eval)d eval, {tests}%(rejected)d rejected.", summary)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Curate.from_command_line()
        run(job, partial(curate, job))
