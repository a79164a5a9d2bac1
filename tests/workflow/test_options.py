"""What Snakemake's own options do, given that content decides what reruns."""

import pytest

from support import audited
from support.audited import builds, jobs_run
from support.project import ProjectFolder
from tiertune.jobs.export import Merge

CORPUS = "results/data/train.jsonl"
MERGED = "results/tier1/merged"
CURRENT, PENDING = ("ok", "no update"), ("params changed", "update pending")


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tiny_llama):
    project = ProjectFolder.create(tmp_path_factory.mktemp("exported") / "project", tiny_llama, max_steps=1)
    project.build(Merge)
    return project


@pytest.fixture
def built(exported, tmp_path):
    return audited.copy(exported, tmp_path / "built")


def summary(project, target):
    rows = (line.split("\t") for line in project.snakemake("--summary", target).stdout.splitlines())
    return {row[0]: (row[-2], row[-1]) for row in rows if row[0].startswith("results/")}


def test_the_summary_follows_content(project):
    project.snakemake(CORPUS)
    assert set(summary(project, CORPUS).values()) == {CURRENT}
    audited.flip_byte(project / "cases.jsonl")
    assert set(summary(project, CORPUS).values()) == {PENDING}
    audited.flip_byte(project / "cases.jsonl")
    assert set(summary(project, CORPUS).values()) == {CURRENT}


def test_the_summary_is_not_misled_by_the_records_of_an_earlier_release(built):
    """Its rules had a copy of the config among their inputs, under a new name for each run."""
    (built / "config-1.json").touch()
    (built / "Snakefile").write_text(
        f'rule curate:\n    input: "config-1.json"\n    output: "{CORPUS}"\n    shell: "false"\n'
    )
    built.snakemake("--touch", "--force", CORPUS)
    (built / "Snakefile").unlink()
    assert summary(built, CORPUS)[CORPUS] == CURRENT


def test_touch_leaves_a_stale_result_due(built):
    built.set_tier(learning_rate=0.02)
    assert "stay due" in built.snakemake("--touch", "--forceall", MERGED).stdout
    states = summary(built, MERGED)
    assert (states[CORPUS], states["results/tier1/final"], states[MERGED]) == (CURRENT, PENDING, PENDING)
    assert jobs_run(built.snakemake("--dry-run", MERGED)) == {"train.tier1", "publish.tier1", "merge.tier1"}


@pytest.mark.parametrize("forced", ["train", "results/store/receipts/train.tier1.json"])
def test_the_jobs_after_a_forced_one_run_too(built, forced):
    """On another device it would settle on another build."""
    plan = built.snakemake("--dry-run", MERGED, "--forcerun", forced)
    assert jobs_run(plan) == {"train.tier1", "publish.tier1", "merge.tier1"}
    assert "its build is copied from the store" in plan.stdout


def test_a_forced_job_takes_its_build_from_the_store(built):
    stored = builds(built, "train")
    done = built.snakemake("results/tier1/final", "--forcerun", "train")
    assert "train.tier1: reusing" in done.stdout and "publish.tier1: reusing" in done.stdout
    assert builds(built, "train") == stored


def test_a_run_that_passes_over_a_due_job_does_not_end_well(built):
    """Snakemake was killed once `curate` had finished, so `rerun-incomplete` repeats it."""
    (built / "Snakefile").write_text(
        f'rule curate:\n    output: "{CORPUS}"\n'
        '    shell: "cp results/store/curate/*/train.jsonl {output}; kill -9 $PPID"\n'
    )
    built.snakemake("--force", CORPUS, "--nolock", check=False)
    (built / "Snakefile").unlink()
    built.set_tier(learning_rate=0.02)
    done = built.snakemake("results/tier1/final", check=False)
    assert done.returncode != 0 and "is still due" in done.stdout
    assert jobs_run(built.snakemake("--dry-run", "results/tier1/final")) == {"train.tier1", "publish.tier1"}
