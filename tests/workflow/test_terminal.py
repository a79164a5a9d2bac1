"""Ctrl-C and a closed terminal, in a real one."""

import os
import shlex
import signal
import sys

import pytest

from support.interruptions import checkpoints, steps_trained
from support.terminal import Terminal, terminal
from tiertune.jobs.tokens import Encode
from tiertune.training.stopping import stop_requests

STEP = r" step \d+/"
TRAIN = [sys.executable, "-m", "tiertune", "train", "--tier", "1"]
LOG = "results/logs/train.tier1.log"
ALWAYS = {("snakemake", 1, Terminal.close): (), ("tiertune", 2, Terminal.press_ctrl_c): pytest.mark.system}
WAYS = [
    pytest.param(*way, marks=ALWAYS.get(way, pytest.mark.full))
    for way in (
        (command, ranks, stop)
        for command in ("snakemake", "tiertune", "shell")
        for ranks in (1, 2)
        for stop in (Terminal.press_ctrl_c, Terminal.close)
    )
]


def endless(project, ranks):
    project.set_tier(num_epochs=2000, save_steps=100000, gpus=ranks)
    project.build(Encode)


@pytest.mark.parametrize(("command", "ranks", "stop"), WAYS)
def test_the_step_is_saved_without_a_traceback(project, command, ranks, stop):
    endless(project, ranks)
    bare = project.snakemake_command("results/tier1/final")
    # Under a shell a closed terminal signals every process. Otherwise it signals only the first.
    commands = {"snakemake": bare, "tiertune": TRAIN, "shell": ["sh", "-c", f"{shlex.join(bare)}; exit"]}
    with terminal(commands[command], project.path) as window:
        window.wait_for(STEP)
        stop(window)
        assert window.wait_until_all_have_ended() != 0
    log = (project / LOG).read_text()
    assert checkpoints(project) == steps_trained(log)[-1:]
    assert "Told to stop, and saved step" in log
    assert "Traceback" not in log + window.screen and "KeyboardInterrupt" not in window.screen


@pytest.mark.parametrize(
    "ranks", [pytest.param(1, marks=pytest.mark.system), pytest.param(2, marks=pytest.mark.full)]
)
def test_a_second_ctrl_c_stops_a_step_that_would_never_end(project, ranks):
    endless(project, ranks)
    with terminal(TRAIN, project.path) as window:
        window.wait_for(STEP)
        for process in window.running():
            if any(word.endswith(("train.py", "training.launch")) for word in process.cmdline()):
                process.suspend()
        window.press_ctrl_c()
        window.wait_for("Ctrl-C again stops at once")
        window.press_ctrl_c()
        assert window.wait_until_all_have_ended() != 0
    assert checkpoints(project) == []
    assert "Traceback" not in window.screen


@pytest.fixture
def own_handlers():
    before = {
        each: signal.getsignal(each) for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    }
    yield
    for number, handler in before.items():
        if handler is not None:
            signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("ignored", [False, True])
def test_a_script_run_by_hand_heeds_the_terminal_unless_told_not_to(own_handlers, number, ignored):
    signal.signal(number, signal.SIG_IGN if ignored else lambda *_: None)
    asked = []
    with stop_requests(lambda: asked.append(True)):
        signal.raise_signal(number)
        assert (signal.getsignal(number) == signal.SIG_DFL) == (number == signal.SIGINT and not ignored)
    assert bool(asked) != ignored


def test_slurms_warning_asks_to_stop_only_in_a_slurm_job(own_handlers, monkeypatch):
    asked = []
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    for job in (None, "7"):
        if job:
            monkeypatch.setenv("SLURM_JOB_ID", job)
        with stop_requests(lambda: asked.append(os.environ.get("SLURM_JOB_ID"))):
            signal.raise_signal(signal.SIGURG)
    assert asked == ["7"]
