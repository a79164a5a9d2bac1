"""Download the questions of the configured benchmarks."""

from tiertune.chain.runner import run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.benchmarks import Fetcher
from tiertune.jobs.benchmarks import REVISIONS, FetchBenchmarks

if __name__ == "__main__":
    with exit_on_user_error():
        job = FetchBenchmarks.from_command_line()
        job.inputs()  # Names a folder that is missing.
        fetcher = Fetcher(job.project.config.evaluation)
        run(job, lambda work: fetcher.write(work.out, work.scratch), found={REVISIONS: fetcher.revisions})
