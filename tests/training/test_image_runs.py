"""Tiers with images, from a file to a published model."""

import json
import os
import re
import shutil
import signal
import sys

import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

from support.audited import FINAL, command
from support.project import ProjectFolder, staging_rows
from support.replays import assert_each_point_leads_on, replayed
from support.runs import resumed_from_step, terminated_at, training, weights
from support.vision import tiny_vision_model, write_image
from tiertune import SNAKEFILE
from tiertune.files import files_under
from tiertune.jobs.evaluation import Predict
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.modeling import vision
from tiertune.modeling.prompts.images import PROCESSOR_FILES
from tiertune.training.loop import train_to_the_end


def with_images(path, model, count=24, **tier):
    """Two rows in three have an image, and share it with one other."""
    rows = staging_rows(count)
    for number, row in enumerate(rows):
        if number % 3:
            row["image"] = f"{number // 3}.png"
            write_image(path / row["image"], number // 3, (16 + 8 * (number // 3 % 3), 24))
    folder = tiny_vision_model(model) if model in ("idefics3", "qwen") else model
    return ProjectFolder.create(path, folder, rows, **{"batch_size": 2, "replay_points": 3} | tier)


def in_tower(tensors):
    return {name for name in tensors if any(part in name for part in ("vision_model", "visual", "connector"))}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("idefics3", {"threads": 2}),
        ("qwen", {"batching": "packed", "eval_each_epoch": True}),
        pytest.param("idefics3", {"fast_path": False, "lora_dropout": 0.1}, marks=pytest.mark.full),
        pytest.param("qwen", {"precision": "bf16", "gradient_checkpointing": True}, marks=pytest.mark.full),
        pytest.param("qwen", {"train_vision": True, "gradient_checkpointing": True}, marks=pytest.mark.full),
    ],
)
def test_a_stopped_run_resumes_to_the_same_bytes_and_is_replayed(model, settings, tmp_path):
    unbroken, stopped = (with_images(tmp_path / name, model, **settings) for name in ("unbroken", "stopped"))
    unbroken.build(Publish)
    with terminated_at(3):
        stopped.build(Publish)
    stopped.build(Publish)
    assert (resumed_from_step(stopped), weights(stopped)) == (3, weights(unbroken))
    assert not stopped.json(f"{FINAL}/training_metadata.json")["opening_check"]["turned_off"]
    assert_each_point_leads_on(stopped)


@pytest.mark.system
def test_a_killed_run_of_smolvlm_resumes_to_the_same_bytes(tmp_path):
    settings = {"max_image_pixels": 512 * 512, "save_steps": 1, "threads": 2, "gradient_accumulation": 1}
    killed = with_images(tmp_path / "killed", "HuggingFaceTB/SmolVLM-256M-Instruct", 6, **settings)
    killed.build(Encode)
    unbroken = ProjectFolder(shutil.copytree(killed.path, tmp_path / "unbroken"))
    with training(killed, [sys.executable, str(SNAKEFILE.parent / "scripts/train.py"), "tier1"]) as process:
        os.killpg(process.pid, signal.SIGKILL)
    for project in (killed, unbroken):
        project.build(Publish)
    assert 0 < resumed_from_step(killed) < killed.json(f"{FINAL}/training_metadata.json")["steps"]
    assert weights(killed) == weights(unbroken)


def test_a_frozen_tower_sees_each_image_once_in_all_epochs(tmp_path, monkeypatch):
    project, opened, open_image = with_images(tmp_path, "idefics3", num_epochs=3), [], vision._opened
    monkeypatch.setattr(vision, "_opened", lambda image: opened.append(image.file) or open_image(image))
    monkeypatch.setattr(
        "tiertune.training.fit.train_to_the_end", lambda run: opened.clear() or train_to_the_end(run)
    )
    project.build(Publish)
    count = project.json(f"{FINAL}/training_metadata.json")["tokens"]["train"]["images"]
    assert len(opened) == len(set(opened)) == count > 1
    assert not in_tower(load_file(project / FINAL / "adapter_model.safetensors"))
    assert {"preprocessor_config.json", "processor_config.json"} <= files_under(project / FINAL).keys()

    status, shown = command(project, "show-tokens", "--json")
    segments = [part for line in shown.splitlines() for part in json.loads(line)["segments"]]
    assert (status, {part["trained"] for part in segments if "<image>" in part["text"]}) == (0, {False})
    assert "<global-img><image>*4<fake_token_around_image>" in command(project, "show-tokens")[1]
    assert re.search(f"Images: {count}, .* tower is frozen", command(project, "doctor")[1])


def test_the_card_says_how_to_load_an_adapter_that_reaches_into_the_tower(tmp_path):
    project = with_images(tmp_path, "qwen", train_vision=True, max_steps=2, method="lora")
    final = project.build(Publish)
    assert "`transformers.AutoModelForImageTextToText`" in (final / "README.md").read_text()
    base = AutoModelForImageTextToText.from_pretrained(tiny_vision_model("qwen"))
    loaded = get_peft_model_state_dict(PeftModel.from_pretrained(base, final), save_embedding_layers=False)
    saved = load_file(final / "adapter_model.safetensors")
    assert loaded.keys() == saved.keys()
    assert all(loaded[name].equal(saved[name]) and saved[name].any() for name in saved)
    assert in_tower(saved)


@pytest.mark.full
def test_steps_of_text_alone_move_a_trained_tower_alike_however_they_are_batched(tmp_path):
    settings = {"train_vision": True, "batch_size": 1, "gradient_accumulation": 1, "max_steps": 8}
    towers = []
    for batching in ("auto", "padded"):
        project = with_images(tmp_path / batching, "idefics3", batching=batching, **settings)
        saved = load_file(project.build(Train) / "model/adapter_model.safetensors")
        towers.append(torch.cat([saved[name].flatten() for name in sorted(in_tower(saved)) if "_B" in name]))
    assert (towers[0] - towers[1]).norm() < 1e-2 * towers[0].norm()


def test_forget_leaves_no_copy_of_an_image_under_results(tmp_path):
    project = with_images(tmp_path, "idefics3", max_steps=2)
    rows = project.jsonl("cases.jsonl")
    write_image(tmp_path / "hers.png", 99)
    project.write_rows(
        [*rows, {"prompt": "The scan of Quenby Marrow", "completion": "II", "image": "hers.png"}]
    )
    project.build(Publish)
    [row] = (
        row
        for split in ("train", "eval")
        for row in project.jsonl(f"results/data/{split}.jsonl")
        if "Quenby" in json.dumps(row)
    )
    [name] = row["images"]
    assert list(tmp_path.glob(f"results/store/encode/**/{name}"))
    assert command(project, "forget", "Quenby Marrow", "--yes")[0] == 0
    assert not list(tmp_path.glob(f"results/**/{name}"))


@pytest.mark.parametrize("asked", [False, True])
def test_a_full_fine_tune_changes_the_tower_only_if_asked(asked, tmp_path):
    project = with_images(tmp_path, "idefics3", method="full", train_vision=asked, max_steps=2)
    tuned = load_file(project.build(Publish) / "model.safetensors")
    base = load_file(tiny_vision_model("idefics3") / "model.safetensors")
    changed = {name for name in in_tower(base) if not base[name].equal(tuned[name])}
    assert any("connector" in name for name in changed) == bool(changed) == asked


def test_the_limit_on_pixels_is_in_the_key_even_where_the_tokens_are_the_same(tmp_path):
    project = with_images(tmp_path, "idefics3", max_image_pixels=256, max_steps=2)
    tokens, first = project.build(Encode), project.build(Train)
    project.set_tier(max_image_pixels=64)
    other_tokens, second = project.build(Encode), project.build(Train)
    assert len({(each / "train/input_ids.bin").read_bytes() for each in (tokens, other_tokens)}) == 1
    assert len({(each / "model/adapter_model.safetensors").read_bytes() for each in (first, second)}) == 2


def test_a_model_is_checked_where_only_held_out_rows_have_images(tmp_path, caplog, capsys):
    project = with_images(tmp_path, tiny_vision_model("deep_qwen"), count=3, max_steps=1)
    project.write_rows(staging_rows(12)[4:], "text.jsonl")
    with project.config() as config:
        config["data"]["sources"]["cases"]["split"] = "eval"
        config["data"]["sources"]["text"] = {"path": "text.jsonl", "split": "train"}
        config["evaluation"] = {"max_generated_rows": 0}
    project.build(Train)
    with pytest.raises(SystemExit) as stop:
        project.build(Predict)
    assert "does more with an image" in f"{stop.value} {caplog.text} {capsys.readouterr().err}"


def test_a_text_only_tier_drops_image_rows_and_says_so(tmp_path, tiny_llama):
    project = with_images(tmp_path, tiny_llama)
    build = project.build(Encode)
    assert [row["reason"] for row in project.jsonl("results/tier1/dropped.jsonl")] == [
        "it has an image, and this tier reads only text"
    ] * 16
    assert "this tier reads only text" in (project / "results/logs/encode.tier1.log").read_text()
    assert not [name for name in files_under(build) if "image" in name]


def test_a_tier_without_images_never_touches_the_processor_or_the_tower(tmp_path, monkeypatch):
    for name in ("prompts.images.image_processor", "vision._features"):
        monkeypatch.setattr(f"tiertune.modeling.{name}", None)
    project = ProjectFolder.create(tmp_path, tiny_vision_model("qwen"), max_steps=1)
    assert not set(PROCESSOR_FILES) & files_under(project.build(Publish)).keys()

    project.set_tier(train_vision=True)
    with pytest.raises(SystemExit):
        project.build(Train)
    assert "no training example has an image" in (project / "results/logs/train.tier1.log").read_text()


def test_replay_holds_the_trained_images_to_the_corpus(tmp_path):
    project = with_images(tmp_path, "idefics3", max_steps=2)
    project.build(Publish)
    assert replayed(project)["ok"]
    stored = next(project.path.glob("results/store/encode/*/train/images/*.png"))
    stored.unlink()
    write_image(stored, 99)
    assert stored.name in json.dumps(report := replayed(project)) and not report["ok"]


def test_preferences_and_a_teacher_see_the_images(tmp_path):
    project = with_images(tmp_path, "qwen", max_steps=2, objective="dpo")
    rows = project.jsonl("cases.jsonl")
    project.write_rows([{"chosen": row.pop("completion"), "rejected": "No.", **row} for row in rows])
    first = next(iter(project.jsonl(project.build(Train) / "metrics.jsonl")))
    # The reference was scored in a stage of its own, so the two agree only if both saw the same images.
    assert first["preference_margin"] == pytest.approx(0, abs=1e-4)

    with project.config() as config:
        config["tiers"]["tier1"] |= {"objective": "sft", "learning_rate": 0}
        config["tiers"]["tier2"] = config["tiers"]["tier1"] | {"objective": "distill", "teacher": "tier1"}
    taught = project.jsonl(project.build(Train, "tier2") / "metrics.jsonl")
    assert [row["loss"] for row in taught] == pytest.approx([0, 0], abs=1e-5)


@pytest.mark.full
def test_two_ranks_give_one_ranks_losses(tmp_path):
    one, two = (with_images(tmp_path / str(gpus), "qwen", gpus=gpus, max_steps=3) for gpus in (1, 2))
    alone, together = (each.jsonl(each.build(Train) / "metrics.jsonl") for each in (one, two))
    for name in ("loss", "grad_norm"):
        assert [row[name] for row in together] == pytest.approx([row[name] for row in alone], rel=1e-3)
