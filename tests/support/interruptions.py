"""Runs of Snakemake that are cut off at a chosen moment, which is seen from outside in files and logs."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

_PATIENCE_SECONDS = 900
_TRAINING_LOGS = "results/logs/train.*.log"


class Run:
    def __init__(self, project, process, output):
        self.project, self.process, self._output = project, process, output

    @property
    def output(self):
        return self._output.read_text()

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def freeze_when(self, condition):
        """Stop every process of the run while `condition` holds. False if the run ends first."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None:
            assert time.monotonic() < deadline, self.output
            if condition():
                self.signal_all(signal.SIGSTOP)
                time.sleep(0.05)  # A system call that has begun runs to its end.
                if condition():
                    return True
                self.signal_all(signal.SIGCONT)
            time.sleep(0.002)
        return False

    def kill(self):
        jobs = []
        with suppress(psutil.NoSuchProcess):
            jobs = psutil.Process(self.process.pid).children(recursive=True)
        self.signal_all(signal.SIGKILL)
        self.process.wait()
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                while job.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def has_logged_step(self, step):
        return any(logged >= step for logged in logged_steps(self.project))


@contextmanager
def running(project, *arguments, **options):
    """A run in a process group of its own. What is left of it at the end of the block gets SIGKILL."""
    forget_logged_steps(project)
    output = project.path.parent / f"run-{time.time_ns()}.log"
    with output.open("wb") as file:
        process = subprocess.Popen(
            project.snakemake_command(*arguments),
            cwd=project.path,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
    run = Run(project, process, output)
    try:
        yield run
    finally:
        run.kill()


def checkpoints(project):
    """The steps of the visible checkpoints of the unfinished training, in order."""
    folders = (project / "results/store/train").glob("*.work/checkpoints/step-*")
    return sorted(int(folder.name.removeprefix("step-")) for folder in folders)


def steps_trained(output):
    return [int(step) for step in re.findall(r" step (\d+)/", output)]


def logged_steps(project):
    with suppress(FileNotFoundError):
        return [step for log in project.path.glob(_TRAINING_LOGS) for step in steps_trained(log.read_text())]
    return []


def forget_logged_steps(project):
    for log in project.path.glob(_TRAINING_LOGS):
        log.unlink()
