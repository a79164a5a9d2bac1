"""Every tier's report to one page."""

import logging
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.evaluation.outcomes import read_pairs
from tiertune.evaluation.pages import standing, tiers_page
from tiertune.evaluation.tiers import compare_tiers
from tiertune.files import read_json, read_jsonl
from tiertune.jobs.evaluation import Compare
from tiertune.logs import NOTICE

log = logging.getLogger("tiertune.compare")


def compare(job: Compare, work: Work) -> None:
    config, builds = job.project.config, {tier.name: tier.folder for tier in job.needs()}
    reports = {name: read_json(build / "report.json") for name, build in builds.items()}
    predictions = {name: read_pairs(build / "predictions.jsonl") for name, build in builds.items()}
    comparison = compare_tiers(predictions, config.seed)
    page = tiers_page(
        config.project,
        reports,
        comparison,
        settings=job.differing_settings(),
        metrics={tier.name: list(read_jsonl(tier.train.folder / "metrics.jsonl")) for tier in job.needs()},
        cascade=bool(config.cascade),
    )
    (work.out / "report.html").write_text(page, encoding="utf-8")
    if ranking := comparison["ranking"]:
        said = standing(ranking)
        log.log(NOTICE, "%s %s\n  See %s", said.lead, said.rest, job.published()["report.html"])


if __name__ == "__main__":
    with exit_on_user_error():
        job = Compare.from_command_line()
        run(job, partial(compare, job))
