import os
import random
import resource
import shutil
import signal
import time

import pytest

from support import audited
from support.audited import FINAL, REPORT, SAVE_STEPS, lasting_bytes
from support.interruptions import checkpoints, forget_logged_steps, logged_steps, running

KILLS = int(os.environ.get("TIERTUNE_KILLS", "100"))
_ATTEMPTS = 10


def sees(project, pattern):
    return lambda: any(project.path.glob(pattern))


def assert_equals_unbroken(project, unbroken):
    assert lasting_bytes(project) == lasting_bytes(unbroken)
    for name in (REPORT, "results/tier1/eval/predictions.jsonl"):
        assert (project / name).read_bytes() == (unbroken / name).read_bytes()
    assert audited.answer(project, "verify")["faults"] == []


def kill_in_a_brief_moment(project, target, pattern, undo):
    """A busy machine can miss a moment of milliseconds. Then `undo` makes the job due again."""
    for _ in range(_ATTEMPTS):
        with running(project, target) as run:
            if run.freeze_when(sees(project, pattern)):
                return
            assert run.process.returncode == 0, run.output
        shutil.rmtree(project / undo)
    pytest.fail(f"never saw {pattern}")


@pytest.mark.system
def test_run_broken_in_every_way_ends_with_the_unbroken_runs_bytes(unbroken, tiny_llama, tmp_path):
    """One build takes all the blows in turn, since each start of the trainer costs seconds."""
    project = audited.create(tmp_path / "project", tiny_llama)
    steps = unbroken.jsonl(f"{FINAL}/metrics.jsonl")[-1]["step"]

    kill_in_a_brief_moment(project, "results/data/train.jsonl", "results/store/ingest/*.work/out", "results")
    assert not (project / "results/data/train.jsonl").exists()

    # Mid-step, after a second run has been turned away from the live one.
    with running(project, REPORT) as run:
        assert run.freeze_when(lambda: run.has_logged_step(SAVE_STEPS + 1)), run.output
        before = {path: path.stat().st_mtime_ns for path in (project / "results/store").rglob("*.*")}
        second = project.snakemake(REPORT, check=False)
        assert second.returncode != 0
        assert "Another run is at work" in second.stdout
        assert {path: path.stat().st_mtime_ns for path in (project / "results/store").rglob("*.*")} == before
        run.signal_all(signal.SIGCONT)
        reached = logged_steps(project)[-1]
        assert run.freeze_when(lambda: run.has_logged_step(reached + 1)), run.output

    # Mid-checkpoint.
    saved = checkpoints(project)[-1]
    with running(project, REPORT) as run:
        is_writing = sees(project, "results/store/train/*.work/checkpoints/.partial/*.pt")
        assert run.freeze_when(lambda: run.has_logged_step(saved + 2 * SAVE_STEPS) and is_writing()), (
            run.output
        )
    assert logged_steps(project)[0] == saved + 1

    # A truncated newest checkpoint, then a disk too full for the next one.
    *_, whole, newest = checkpoints(project)
    [state] = project.path.glob(f"results/store/train/*.work/checkpoints/step-{newest}/state.pt")
    room = state.stat().st_size // 2
    os.truncate(state, room)
    full = project.snakemake(
        REPORT, check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert full.returncode != 0
    assert "The disk is full" in full.stdout
    assert "Traceback" not in full.stdout
    # What does not fit may be a replay point on the way there.
    assert whole + 1 == logged_steps(project)[0] <= logged_steps(project)[-1] <= newest

    # SIGTERM to Snakemake alone, as a machine that is being reclaimed may send it.
    with running(project, REPORT) as run:
        assert run.freeze_when(lambda: run.has_logged_step(newest + 1)), run.output
        run.process.terminate()
        run.signal_all(signal.SIGCONT)
        assert run.process.wait() != 0
    assert logged_steps(project)[0] == whole + 1
    saved = checkpoints(project)[-1]
    assert saved == logged_steps(project)[-1] < steps

    # In the second epoch.
    with running(project, REPORT) as run:
        assert run.freeze_when(lambda: run.has_logged_step(max(saved, steps // 2) + SAVE_STEPS + 1)), (
            run.output
        )
    assert logged_steps(project)[0] == saved + 1
    assert len(checkpoints(project)) <= 4
    saved = checkpoints(project)[-1]
    assert steps // 2 < saved < steps

    kill_in_a_brief_moment(project, FINAL, "results/tier1/.final.partial/*", FINAL)
    assert not (project / FINAL).exists()

    with running(project, REPORT) as run:
        assert run.freeze_when(sees(project, "results/store/predict/*.work/out")), run.output
    assert logged_steps(project) == []

    project.snakemake(REPORT)
    assert logged_steps(project) == []
    assert project.json(f"{FINAL}/training_metadata.json")["resumed_from_step"] == saved
    assert_equals_unbroken(project, unbroken)


def listing(project):
    return {(folder, *names, *files) for folder, names, files in os.walk(project / "results")}


def kill_at_random(project, dice):
    """Most of a small run is imports, so count changes on the disk, where a kill can do harm, not seconds."""
    changes, seen = dice.randint(1, 40), listing(project)

    def is_time():
        nonlocal changes, seen
        now = listing(project)
        changes, seen = changes - (now != seen), now
        return changes <= 0

    with running(project, REPORT) as run:
        if run.freeze_when(is_time):
            run.signal_all(signal.SIGCONT)
            time.sleep(dice.choice([0, 0.01, 0.3]) * dice.random())
        killed = run.process.poll() is None
        assert killed or run.process.returncode == 0, run.output
    return killed, run.output


@pytest.mark.full
def test_run_killed_at_random_moments_ends_with_the_unbroken_runs_bytes(unbroken, tiny_llama, tmp_path):
    dice, kills, number = random.Random(42), 0, 0
    while kills < KILLS:
        number += 1
        project = audited.create(tmp_path / f"project-{number}", tiny_llama)
        killed = True
        while killed:
            saved = checkpoints(project)
            if kills < KILLS:
                killed, output = kill_at_random(project, dice)
            else:
                forget_logged_steps(project)
                killed, output = False, project.snakemake(REPORT).stdout
            kills += killed
            assert logged_steps(project)[:1] in ([], [max(saved, default=0) + 1]), output
        assert_equals_unbroken(project, unbroken)
    print(f"{kills} kills in {number} builds")
