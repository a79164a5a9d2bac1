"""Ask a teacher for a source's rows, and keep those that pass."""

import logging
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.generation.run import generate_rows
from tiertune.jobs.generation import Generate
from tiertune.offline import go_offline

log = logging.getLogger("tiertune.generate")


def generate(job: Generate, work: Work) -> None:
    summary = generate_rows(job, work.out, work.scratch)
    log.info("Kept %d of the %d replies of %s.", summary.rows, summary.replies, summary.teacher)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Generate.from_command_line()
        go_offline()  # Of the Hub: a local teacher has been fetched.
        run(job, partial(generate, job))
