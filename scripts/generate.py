"""Ask a teacher for a source's rows, and keep those that pass."""

import logging
from collections import Counter
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.generation.progress import commonest
from tiertune.generation.run import generate_rows
from tiertune.jobs.generation import Generate
from tiertune.logs import NOTICE
from tiertune.offline import go_offline

log = logging.getLogger("tiertune.generate")


def generate(job: Generate, work: Work) -> None:
    summary = generate_rows(job, work.out, work.scratch)
    refused = f" The commonest refusals: {commonest(Counter(summary.refusals))}." * bool(summary.refusals)
    log.log(
        NOTICE,
        "Kept %d rows from %d replies of %s.%s",
        summary.rows,
        summary.replies,
        summary.teacher,
        refused,
    )


if __name__ == "__main__":
    with exit_on_user_error():
        job = Generate.from_command_line()
        go_offline()  # Of the Hub: a local teacher has been fetched.
        run(job, partial(generate, job))
