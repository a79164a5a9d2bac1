import re
import time

import pytest

from support import image, slurm
from support.interruptions import checkpoints, steps_trained
from support.runs import resumed_from_step, stretches, training, weights
from support.terminal import terminal

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("image")]

PROFILE = ("--profile", "profiles/slurm")
IMPATIENT = ("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1")
RESOURCES = {"gres": None, "cpus": 2, "memory_gb": 3, "hours": 0.5}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    image.require("slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter")
    with slurm.cluster(tmp_path_factory.mktemp("slurm")) as running:
        yield running


def submit(cluster, project, target):
    """The documented command, which has no `--cores`."""
    return cluster.command(project.path, *project.snakemake_command()[:-2], target, *PROFILE, *IMPATIENT)


def test_a_cancelled_job_is_submitted_again_and_resumes_in_the_image(
    cluster, sif, recipe, host_build, tmp_path
):
    project = recipe(tmp_path, container=str(sif))
    project.set_tier(resources=RESOURCES)
    with training(project, submit(cluster, project, "results/tier1/eval/report.html")) as process:
        job, *asked = cluster.ask("squeue", "--noheader", "--format=%i %C %m %l").split()
        cluster.ask("scancel", job)
        # The run goes on with the config that it was started with.
        project.set_tier(learning_rate=0.5)
        assert process.wait() == 0, (project / "run.log").read_text()

    assert asked == ["2", "3G", "30:00"]
    assert re.search(r"\bCANCELLED\b", (project / "run.log").read_text())
    assert resumed_from_step(project) > 0
    assert weights(project) == weights(host_build)
    assert all(stretch["image_digest"] for stage in stretches(project).values() for stretch in stage)
    assert project.json("results/tier1/eval/report.json")["tuned"]["loss"] > 0


def test_a_tier_on_two_nodes_is_started_once_on_each(cluster, sif, recipe, tmp_path):
    project = recipe(tmp_path, container=str(sif))
    project.set_tier(nodes=2, max_steps=4, resources=RESOURCES | {"partition": "both"})
    project.snakemake("results/tier1/dropped.jsonl")
    image.run(*submit(cluster, project, "results/store/receipts/train.tier1.json"))
    assert "2 one,two" in cluster.ask("squeue", "--noheader", "--states=COMPLETED", "--format=%D %N")
    assert stretches(project)["train"][0]["image_digest"]


def test_a_job_is_submitted_again_when_preempted_and_saves_before_its_time_limit(
    cluster, sif, recipe, tmp_path
):
    project = recipe(tmp_path, container=str(sif))
    project.set_tier(num_epochs=20000, save_steps=10**6, resources=RESOURCES | {"hours": 24})
    project.snakemake("results/tier1/dropped.jsonl")
    log = project / "results/logs/train.tier1.log"

    def job_that_trains(after=""):
        deadline = time.monotonic() + 600
        while not (log.exists() and after in (text := log.read_text()) and steps_trained(text)):
            assert time.monotonic() < deadline, window.screen
            time.sleep(1)
        return cluster.ask("squeue", "--noheader", "--partition=one", "--format=%i").strip()

    own_options = ("--set-resources", "train:slurm_extra=--nice=7")
    with terminal([*submit(cluster, project, "results/tier1/final"), *own_options], project.path) as window:
        first = job_that_trains()
        assert "Nice=7" in cluster.ask("scontrol", "show", "job", first)
        cluster.ask("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
        window.wait_for(f"Slurm job {first} was preempted")

        second, saved = job_that_trains("resuming from step"), checkpoints(project)
        # Ten minutes' warning is then due at once.
        cluster.ask("scontrol", "update", f"JobId={second}", "TimeLimit=9")
        window.wait_for(f"SLURM-job '{second}' failed, SLURM status is: 'FAILED'")
        assert checkpoints(project) == [*saved, steps_trained(log.read_text())[-1]]
        window.press_ctrl_c()
        window.wait_until_all_have_ended()
    cluster.ask("scancel", "--partition=one")
