import json
import re
import signal
import struct

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from support.interruptions import running
from tiertune.config import Tier
from tiertune.jobs.tokens import Encode
from tiertune.training.spec import TrainSpec
from tiertune.training.trackers import open_trackers

TRAINED = "results/store/receipts/train.tier1.json"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def records(log):
    """After a header of 7 bytes it is LevelDB's log format: blocks of 32 KiB, and records in fragments."""
    at, record = 7, b""
    while at < len(log):
        if (left := -at % 32768) in range(1, 7):
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", log, at)
        record, at = record + log[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def read_run(path):
    """The id and the steps in one of W&B's offline logs."""
    identity, steps = None, []
    for record in records(path.read_bytes()):
        identity = record.run.run_id or identity
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        steps += [row["train/global_step"]] if "train/loss" in row else []
    return identity, steps


@pytest.mark.system
def test_a_resumed_run_continues_its_wandb_run(project):
    project.set_tier(num_epochs=8, report_to=["wandb"])
    project.build(Encode)
    with running(project, TRAINED) as run:
        assert run.freeze_when(lambda: run.has_logged_step(2)), run.output
        run.signal_all(signal.SIGTERM)
        run.signal_all(signal.SIGCONT)
        assert run.process.wait() != 0
    said = project.snakemake(TRAINED).stdout

    (first, before), (second, after) = map(
        read_run, sorted(project.path.glob("results/logs/wandb/offline-*/*.wandb"))
    )
    assert first and first == second
    resumed_from = int(re.search(r"resuming from step (\d+)", said)[1])
    assert before[0] == 1 and after == list(range(resumed_from + 1, 33))


def test_each_stretch_reports_under_the_same_names_and_a_new_run_gets_a_new_id(tmp_path):
    tier = Tier(model="org/model", report_to=["wandb", "tensorboard"])
    unused = dict.fromkeys(("model_folder", "tokens", "out"), tmp_path)
    for step, scratch in enumerate("aab", 1):
        logs = tmp_path / f"logs/{step}/board"
        spec = TrainSpec(
            name="tier1", tier=tier, seed=1, scratch=tmp_path / scratch, tracker_logs=logs, **unused
        )
        with open_trackers(spec) as report:
            report({"step": step, "loss": 0.5, "trained_tokens": 7})
            report({"step": step, "eval_loss": 0.25})
    wandb.teardown()

    ids, steps = zip(*map(read_run, sorted(tmp_path.glob("logs/*/wandb/offline-*/*.wandb"))), strict=True)
    assert steps == ([1], [2], [3]) and ids[0] == ids[1] != ids[2]
    board = EventAccumulator(str(logs)).Reload()
    found = {tag: [(each.step, each.value) for each in board.Scalars(tag)] for tag in board.Tags()["scalars"]}
    assert found == {"train/loss": [(3, 0.5)], "eval/loss": [(3, 0.25)]}
