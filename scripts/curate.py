"""Make one corpus of every source's rows."""

import logging
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile

from tiertune.chain.runner import Work, run
from tiertune.data.corpus import Corpus
from tiertune.data.duplicates import remove_exact_duplicates, remove_near_duplicates
from tiertune.data.overlap import remove_benchmark_overlap, remove_eval_overlap
from tiertune.data.report import write_report
from tiertune.data.splitting import mix, split
from tiertune.data.summary import refuse_empty_corpus, refuse_faulty_sources, summarise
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

        twins = Twins(corpus, data.twin_threshold, stack.enter_context(TemporaryFile(dir=work.scratch)))
        overlaps = {
            name: remove_benchmark_overlap(corpus, twins, build) for name, build in benchmarks.items()
        }
        remove_eval_overlap(corpus, twins)
        remove_exact_duplicates(corpus, twins)
        if data.remove_near_duplicates:
            remove_near_duplicates(corpus, twins, stack.enter_context(TemporaryFile(dir=work.scratch)))
        warnings = split(corpus, twins, data.eval_fraction, seed)
        mix(corpus, data.sources, seed)

        refuse_empty_corpus(corpus)
        write_kept(corpus, work.out)
        write_rejected(corpus, work.out)
        summary = summarise(corpus, data, sources | benchmarks, overlaps, warnings)
    write_json(work.out / "summary.json", summary)
    write_report(work.out / "report.html", summary)

    for warning in summary["warnings"]:
        log.warning("Warning: %s", warning)
    log.info("Read %(read)d rows: %(train)d train, %(eval)d eval, %(rejected)d rejected.", summary)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Curate.from_command_line()
        run(job, partial(curate, job))
