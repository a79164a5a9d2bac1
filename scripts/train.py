"""Train a tier. A run that was cut off goes on from its last checkpoint."""

import logging
from functools import partial

from tiertune.chain.project import RESULTS
from tiertune.chain.repair import damage
from tiertune.chain.runner import Work, run
from tiertune.chain.store import UNFINISHED
from tiertune.config import Tier
from tiertune.errors import exit_on_user_error
from tiertune.examples import needs_transformers
from tiertune.files import Json, read_json
from tiertune.jobs.scores import Score
from tiertune.jobs.training import CONTINUES, Train
from tiertune.logs import NOTICE
from tiertune.training import launch
from tiertune.training.spec import TrainSpec

log = logging.getLogger("tiertune.train")


def resolve(job: Train) -> Json:
    """What `auto` comes to on this machine. It is part of the key."""
    from tiertune.modeling.device import choose_runtime

    config = read_json(job.base_model.model_folder / "config.json")
    runtime = choose_runtime(
        job.tier, None if needs_transformers(job.encode.folder) else config.get("model_type")
    )
    return {"backend": runtime.backend, "precision": runtime.precision}


def train(job: Train, tier: Tier, work: Work) -> None:
    continues = work.request.found.get(CONTINUES)
    if continues:
        log.log(NOTICE, "%s  continuing the finished run of %d epochs", job.name, continues["num_epochs"])
    spec = TrainSpec(
        name=job.name,
        tier=tier,
        seed=job.project.config.seed,
        model_folder=job.base_model.model_folder,
        tokens=job.encode.folder,
        scratch=work.scratch,
        out=work.out,
        tracker_logs=RESULTS / "logs" / f"tensorboard.{job.name}",
        scores=next((score.folder for score in Score.needed_by(job)), None),
        start_adapter=job.start_adapter,
        continues=continues["build"] if continues else None,
    )
    launch.train(spec, job.log)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Train.from_command_line()
        resolved = resolve(job)
        tier, found = job.tier.model_copy(update=resolved), job.with_finished_run(resolved)
        if launch.node_rank(tier) == 0:
            run(job, partial(train, job, tier), found=found)
        elif damage(build := job.request(found).folder, job.project.digests):
            launch.run_ranks(tier, build.with_suffix(UNFINISHED), job.log)
