"""Stand between a tier's report and its exports."""

import logging
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.gates import enforce
from tiertune.files import read_json, write_json
from tiertune.jobs.evaluation import Gate

log = logging.getLogger("tiertune.gate")


def gate(job: Gate, work: Work) -> None:
    report = read_json(job.evaluate.folder / "report.json")
    enforce(report, job.evaluate.page)
    for warning in (warning for passed in report["gates"] for warning in passed["warnings"]):
        log.warning("%s", warning)
    write_json(work.out / "gates.json", {key: report[key] for key in ("format_version", "gates")})


if __name__ == "__main__":
    with exit_on_user_error():
        job = Gate.from_command_line()
        run(job, partial(gate, job))
