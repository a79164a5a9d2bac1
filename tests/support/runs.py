"""Runs that a test stops part-way, and what they leave."""

import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from support.project import CHECKOUT


def weights(project):
    return (project / "results/tier1/final/adapter_model.safetensors").read_bytes()


def resumed_from_step(project):
    return project.json("results/tier1/final/training_metadata.json")["resumed_from_step"]


def stretches(project):
    """For each stage in the store, what each process that worked on it recorded of its surroundings."""
    return {
        path.parts[-3]: project.json(path)["predicate"]["buildDefinition"]["internalParameters"]["stretches"]
        for path in project.path.glob("results/store/*/*/provenance.json")
    }


@contextmanager
def training(project, command, env=None):
    """Yields the running command once it has saved a checkpoint. Its output goes to `run.log`."""
    with (
        (project / "run.log").open("w") as log,
        subprocess.Popen(
            command,
            cwd=project.path,
            env=env,
            stdout=log,
            stderr=log,
            stdin=subprocess.DEVNULL,
            process_group=0,
        ) as process,
    ):
        try:
            while not any(project.path.glob("results/store/train/*/checkpoints/step-*")):
                assert process.poll() is None, (project / "run.log").read_text()
                time.sleep(0.05)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def terminated_at(step):
    """The build within gets a real SIGTERM as it reports `step`, and must end with an error."""

    def watch(record):
        if f"step {step}/" in record.getMessage():
            os.kill(os.getpid(), signal.SIGTERM)
        return True

    logger, handler = logging.getLogger("tiertune.training.run"), signal.getsignal(signal.SIGTERM)
    logger.addFilter(watch)
    try:
        with pytest.raises(SystemExit, match="1"):
            yield
    finally:
        logger.removeFilter(watch)
        signal.signal(signal.SIGTERM, handler)


def on_two_ranks(module):
    return on_ranks(module, 2)


def on_ranks(module, count, *arguments):
    """What the module prints under torchrun."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *meeting]
    command = [*torchrun, f"--nproc-per-node={count}", "-m", module, *arguments]
    environment = os.environ | {"PYTHONPATH": f"{CHECKOUT / 'src'}:{CHECKOUT / 'tests'}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
