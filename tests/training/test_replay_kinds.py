"""Every kind of training is replayed to its own bytes, after a stop and a resume."""

import shutil

import pytest

from support.audited import FINAL
from support.models import tiny_model
from support.project import ProjectFolder, staging_rows
from support.replays import assert_each_point_leads_on, replayed
from support.runs import terminated_at
from tiertune.jobs.training import Publish
from tiertune.training.optim import OPTIMIZERS

PAIRS = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": "No."} for row in staging_rows()]
SCORES = [{"text": row["prompt"], "label": number / 7} for number, row in enumerate(staging_rows())]
TAGS = [{"text": row["prompt"], "labels": ["seen", row["completion"]]} for row in staging_rows()]
TEXTS = [{"text": f"{row['prompt']} {row['completion']}"} for row in staging_rows()]


def kind(model="llama", rows=None, *, always=False, **settings):
    name = " ".join([model, *(f"{key}={value}" for key, value in settings.items())])
    return pytest.param(model, rows, settings, id=name, marks=[] if always else [pytest.mark.full])


@pytest.mark.parametrize(
    ("model", "rows", "settings"),
    [
        kind(optimizer="adamw_8bit", lora_r=64, lora_dropout=0.2, always=True),
        kind(method="adalora", always=True),
        kind(method="lisa", lisa_layers=1, lisa_interval_steps=2, always=True),
        kind(method="full", optimizer="adafactor", keep_best=True, always=True),
        kind(rows=PAIRS, objective="dpo", always=True),
        kind(task="classification", always=True),
        kind("mt5", task="seq2seq", always=True),
        kind("mt5", task="seq2seq", method="full"),
        kind("qwen", batching="packed"),
        kind("qwen_multimodal"),
        kind("qwen_multimodal", method="full"),
        kind(rows=SCORES, task="classification", problem_type="regression"),
        kind(rows=TAGS, task="classification", problem_type="multi_label", method="full"),
        kind(rows=TEXTS),
        kind(rows=PAIRS, objective="dpo", method="full"),
        kind(method="lora", use_dora=True, use_rslora=True, loraplus_lr_ratio=4),
        kind(precision="bf16"),
        kind(fast_path=False),
        kind(batching="padded", threads=2, gradient_checkpointing=True),
        kind(chat_template="plain"),
        kind(rows=TEXTS, max_seq_length=8, overlong="cut"),
        *(kind(optimizer=name, lora_r=64) for name in OPTIMIZERS if not name.startswith(("paged", "adamw"))),
    ],
)
def test_a_resumed_run_is_replayed(tmp_path, model, rows, settings):
    project = ProjectFolder.create(tmp_path, tiny_model(model), rows, replay_points=3, **settings)
    with terminated_at(3):
        project.build(Publish)
    project.build(Publish)
    assert assert_each_point_leads_on(project)["share"] == 1


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"method": "full", "sharding": "fsdp"}, marks=pytest.mark.system),
        pytest.param({"lora_dropout": 0.1}, marks=pytest.mark.full),
    ],
    ids=["fsdp", "ddp"],
)
def test_several_ranks_are_replayed(tmp_path, tiny_llama, settings):
    project = ProjectFolder.create(tmp_path, tiny_llama, gpus=2, max_steps=6, replay_points=2, **settings)
    project.build(Publish)
    report = replayed(project, "--from-step", "2", "--steps", "2")
    assert (report["verdict"], report["steps_replayed"]) == ("match", 4)


@pytest.mark.full
def test_a_run_under_unsloth_is_replayed(tmp_path, tiny_qwen_multimodal):
    """Unsloth patches the process that imports it."""
    settings = {"backend": "unsloth", "optimizer": "adamw_8bit", "batching": "packed", "replay_points": 3}
    project = ProjectFolder.create(tmp_path, tiny_qwen_multimodal, **settings)
    project.snakemake(FINAL)
    done = project.tiertune("replay", FINAL, "--from-step", "2", "--steps", "2")
    assert "OK: 4 of the run's 8 steps" in done.stdout
    assert not list(project.path.glob("unsloth*"))


@pytest.mark.full
def test_a_trial_is_replayed(project):
    project.tiertune("train", "--tier", "1", "--max_steps", "3")
    assert replayed(project, model="results/tier1/trial")["published_step"] == 3


@pytest.mark.full
@pytest.mark.parametrize(("method", "start"), [("full", "tier1"), ("lora", "results/tier1/merged")])
def test_a_tier_on_top_of_a_whole_model_is_replayed(tmp_path, tiny_llama, method, start):
    project = ProjectFolder.create(tmp_path, tiny_llama, method=method, max_steps=2)
    project.set_tier("child", start_from=start, max_steps=3, batch_size=2, threads=1)
    project.snakemake("results/child/final")
    assert replayed(project, model="results/child/final")["ok"]


def test_a_run_that_was_reused_under_other_names_and_settings_is_replayed(tmp_path, tiny_llama):
    project = ProjectFolder.create(tmp_path, "model", max_steps=3)
    shutil.copytree(tiny_llama, project / "model")
    trained = project.build(Publish) / "metrics.jsonl"
    (project / "model").rename(project / "moved")
    with project.config() as config:
        config["tiers"] = {"renamed": config["tiers"]["tier1"] | {"model": "moved", "max_seq_length": 300}}
    assert (project.build(Publish, "renamed") / "metrics.jsonl").read_bytes() == trained.read_bytes()
    assert len(list(project.path.glob("results/store/train/*/"))) == 1
    assert replayed(project, model="results/renamed/final")["ok"]
