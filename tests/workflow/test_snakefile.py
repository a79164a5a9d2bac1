import os
import re
import shutil
import time

import pytest

from tiertune.chain.locks import lock
from tiertune.chain.project import RUN_LOCK
from tiertune.errors import UserError
from tiertune.jobs.data import Curate
from tiertune.workflow import launch

CORPUS = "results/data/train.jsonl"


def only_error(done):
    assert done.returncode != 0
    assert "Traceback" not in done.stdout
    (error,) = re.findall("^Error: .*", done.stdout, re.MULTILINE)
    assert done.stdout.rstrip().endswith(error)
    return error


@pytest.fixture
def fake_apptainer(tmp_path):
    """Enough for Snakemake to plan with. It starts nothing."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/apptainer").write_text("#!/bin/sh\necho apptainer version 1.4.5\n")
    (tmp_path / "bin/apptainer").chmod(0o755)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


def test_a_misspelt_key_is_one_paragraph(project):
    project.set_tier(lora_rank=8)
    assert "lora_rank" in only_error(project.snakemake("results/tier1/final", check=False))


def test_a_missing_file_is_one_paragraph_before_anything_runs(project):
    (project / "cases.jsonl").unlink()
    assert "cases.jsonl" in only_error(project.snakemake("results/tier1/final", check=False))
    assert not (project / "results/store/receipts").exists()


def test_a_built_target_is_left_alone_until_its_input_changes_whatever_the_clock_says(project):
    project.build(Curate, "all")
    assert "Nothing to be done" in project.snakemake(CORPUS).stdout

    project.write_rows([{"prompt": "New?", "completion": "New."}])
    for path in (project / "results").rglob("*"):
        os.utime(path, (time.time() + 86400,) * 2)
    assert re.search(r"ingest\.cases: .*cases\.jsonl changed", project.snakemake("-n", CORPUS).stdout)


def test_a_gate_that_could_never_pass_is_named_before_the_first_stage(project):
    project.set_tier("sorter", model="org/model", task="classification")
    with project.config() as config:
        config["evaluation"] = {"gates": [{"metric": "exact_match", "at_least": 0.8}]}
    opening = project.snakemake(CORPUS).stdout.partition("[1/")[0]
    assert re.findall(r"(\w+) has no metric exact_match.* such as accuracy", opening) == ["sorter"]


def test_a_second_run_in_one_folder_is_refused(project):
    with lock(project / RUN_LOCK, wait=False):
        assert "Another run" in only_error(project.snakemake(CORPUS, check=False))


def test_fetch_downloads_and_does_nothing_else(project):
    project.set_tier("tier2", model="org/model")
    jobs = set(re.findall(r"Job \d+: (\S+):", project.snakemake("-n", "fetch").stdout))
    assert {"fetch_model.tier1", "fetch_model.tier2"} <= jobs
    assert not {job for job in jobs if job.startswith(("curate", "encode", "train"))}


def test_with_an_image_set_a_missing_runtime_is_an_error(project):
    (project / "image.sif").touch()
    (project / "bin").mkdir()
    for tool in ("bash", "which"):
        (project / "bin" / tool).symlink_to(shutil.which(tool))
    bare = {"PATH": str(project / "bin")}
    done = project.snakemake(CORPUS, "--config", "container=image.sif", env=bare, check=False)
    assert "no `apptainer`" in only_error(done)


def test_with_an_image_set_no_rule_runs_on_the_host_for_want_of_the_profile(project, fake_apptainer):
    (project / "image.sif").touch()
    options = ("--workflow-profile", "none", "--config", "container=image.sif")
    done = project.snakemake(CORPUS, *options, env=fake_apptainer, check=False)
    assert "--software-deployment-method apptainer" in only_error(done)


def test_a_missing_image_is_named_with_the_way_to_build_it(project, fake_apptainer):
    done = project.snakemake(CORPUS, "--config", "container=image.sif", env=fake_apptainer, check=False)
    assert re.search("no image file image.sif.*make sif", only_error(done))


def test_a_launch_takes_another_config_and_overrides_and_can_keep_stdout_clean(project, capfd):
    with project.config() as config:
        config["container"] = "image.sif"
    other = (project / "config.yaml").rename(project / "other.yaml")
    overrides = {"container": None, "data": {"eval_fraction": 0}}
    launch.snakemake([CORPUS], folder=project.path, configfile=other, overrides=overrides, to_stderr=True)
    assert len(project.jsonl(CORPUS)) == 40
    assert capfd.readouterr().out == ""


def test_a_failed_launch_is_an_error(tmp_path):
    with pytest.raises(UserError, match="stopped before it had built results/tier1/final"):
        launch.snakemake(["results/tier1/final"], folder=tmp_path)
