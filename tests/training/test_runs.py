"""Whole runs on tiny models: their schedule, checkpoints, resumes and records."""

import os
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.project import CHECKOUT, ProjectFolder, staging_rows
from support.runs import terminated_at
from tiertune.config import Tier
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.training.sampler import Sampler

FINAL = "results/tier1/final"
ONCOAGENT_KEYS = (
    "project model_id tier lora_r lora_alpha max_seq_length effective_batch_size learning_rate num_epochs "
    "train_samples eval_samples duration_seconds duration_human hardware framework seed final_metrics"
)


def weights(project):
    return next((project / FINAL).glob("*.safetensors"))


def metadata(project):
    return project.json(f"{FINAL}/training_metadata.json")


def metrics(project, key):
    return [row[key] for row in project.jsonl(f"{FINAL}/metrics.jsonl") if key in row]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw_8bit", "lora_r": 64},
        {"lora_dropout": 0.2, "scheduler": "linear"},
        {"use_dora": True, "use_rslora": True, "loraplus_lr_ratio": 4, "scheduler": "polynomial"},
        {"method": "adalora"},
        {"method": "lisa", "lisa_layers": 1, "lisa_interval_steps": 2},
        {"method": "full", "optimizer": "adafactor", "keep_best": True},
    ],
    ids=str,
)
def test_resumed_run_equals_unbroken_run(tmp_path, tiny_llama, settings):
    whole, broken = (ProjectFolder.create(tmp_path / name, tiny_llama, **settings) for name in "ab")
    whole.build(Publish)
    for step in (3, 5):
        with terminated_at(step):
            broken.build(Publish)
    broken.build(Publish)
    for name in (weights(whole).name, "metrics.jsonl", "README.md"):
        assert (broken / FINAL / name).read_bytes() == (whole / FINAL / name).read_bytes()
    assert [metadata(each)["resumed_from_step"] for each in (whole, broken)] == [0, 5]


def test_checkpoints_are_bounded_ordered_by_number_and_checked(project):
    project.set_tier(save_steps=1, keep_checkpoints=2, num_epochs=3)
    with terminated_at(10):
        project.build(Publish)
    (folder,) = (project / "results/store/train").glob("*.work/checkpoints")
    assert {path.name for path in folder.iterdir()} == {"step-9", "step-10"}
    os.truncate(folder / "step-10/state.pt", 100)
    project.build(Publish)
    assert metadata(project)["resumed_from_step"] == 9
    assert metrics(project, "step") == list(range(1, 13))


@pytest.mark.parametrize("kind", ["tiny_llama", "tiny_qwen"])
def test_the_adapter_has_the_same_bytes_on_one_thread_and_on_two(tmp_path, request, kind):
    model = request.getfixturevalue(kind)
    one, two = (
        ProjectFolder.create(tmp_path / str(count), model, threads=count, max_steps=3) for count in (1, 2)
    )
    one.build(Publish), two.build(Publish)
    assert "2 CPU workers" in metadata(two)["strategies"][0]["batching"]
    assert weights(one).read_bytes() == weights(two).read_bytes()


def test_the_opening_check_is_on_record_and_changes_no_byte(tmp_path, tiny_qwen, monkeypatch):
    from tiertune.training import fit
    from tiertune.training.opening_check import OpeningCheck

    checked, unchecked = (
        ProjectFolder.create(tmp_path / name, tiny_qwen, lora_dropout=0.1, max_steps=3) for name in "ab"
    )
    checked.build(Publish)
    check = metadata(checked)["opening_check"]
    assert 0 < check["gradient_error"] < check["tolerance"]
    assert metadata(checked)["strategies"][0]["batching"] == "packed examples"
    monkeypatch.setattr(
        fit, "check_shortcuts", lambda way, *_: (way.stepper(way.shortcuts), OpeningCheck(0, 0, {}))
    )
    unchecked.build(Publish)
    assert weights(checked).read_bytes() == weights(unchecked).read_bytes()


def test_a_run_saves_when_enough_time_has_passed(project, monkeypatch):
    from tiertune.training import run

    monkeypatch.setattr(run, "_SECONDS_BETWEEN_SAVES", 0)
    project.set_tier(max_steps=3)
    project.build(Train)
    assert re.findall(r"saved .*step-(\d)", (project / "results/logs/train.tier1.log").read_text()) == list(
        "123"
    )


def test_a_run_equals_a_plain_loop(project, tiny_llama):
    from transformers import AutoModelForCausalLM, get_cosine_schedule_with_warmup

    from tiertune.examples import Examples

    settings = {"method": "full", "learning_rate": 1e-3, "warmup_fraction": 0.25, "weight_decay": 0.1}
    project.set_tier(**settings)
    project.build(Publish)
    examples = Examples(project.build(Encode) / "train")
    sampler = Sampler(examples.ids, project.job(Train).tier, 42)
    model = AutoModelForCausalLM.from_pretrained(tiny_llama)
    matrices, norms = ([each for each in model.parameters() if each.ndim == ndim] for ndim in (2, 1))
    optimizer = torch.optim.AdamW(
        [{"params": matrices}, {"params": norms, "weight_decay": 0}], 1e-3, weight_decay=0.1
    )
    rates, losses = get_cosine_schedule_with_warmup(optimizer, 2, 8), []
    for step in range(1, 9):
        batch = [examples[position] for position in sampler.positions(step)]
        inputs, labels = (
            torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(getattr(each, name)).long() for each in batch], True, fill
            )
            for name, fill in (("input_ids", 0), ("labels", -100))
        )
        loss = model(input_ids=inputs, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), rates.step(), optimizer.zero_grad()
        losses.append(loss.item())
    assert metrics(project, "loss") == pytest.approx(losses, rel=1e-5)
    for name, tensor in load_file(weights(project)).items():
        torch.testing.assert_close(tensor, model.state_dict()[name], atol=5e-5, rtol=0)


def test_known_outputs_change_only_with_the_stage_versions(project):
    """Stored builds are reused by version. If this fails on purpose, raise the version with the values."""
    project.build(Publish)
    known = [5.7611, 5.7626, 5.0480, 4.4770, 4.0810, 3.7839, 3.5275, 3.3787]
    assert (Train.version, metrics(project, "loss")) == (1, pytest.approx(known, abs=2e-3))
    names = {path.name for path in (project / FINAL).iterdir()}
    model = {"adapter_config.json", "adapter_model.safetensors"}
    tokenizer = {"chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}
    records = {"README.md", "SHA256SUMS", "metrics.jsonl", "provenance", "training_metadata.json"}
    assert (Publish.version, names) == (4, model | tokenizer | records)


def test_the_record_holds_what_was_really_used(project, tiny_llama):
    project.set_tier(max_steps=3, report_to=["tensorboard"], fast_path=False)
    project.build(Publish)
    record = metadata(project)
    assert set(ONCOAGENT_KEYS.split()) <= record.keys()
    assert (record["train_samples"], record["num_epochs"], record["effective_batch_size"]) == (24, 0.75, 8)
    assert record["trained_tokens"] == sum(metrics(project, "trained_tokens")) == 24 * 4
    assert (record["settings"]["backend"], record["settings"]["precision"]) == ("transformers", "fp32")
    assert not record["strategies"][0]["nf4_expanded"]
    assert project.json(f"{FINAL}/adapter_config.json")["base_model_name_or_path"] == str(tiny_llama)
    assert {tensor.dtype for tensor in load_file(weights(project)).values()} == {torch.float32}
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=project / FINAL, check=True)

    events = EventAccumulator(str(project / "results/logs/tensorboard.tier1")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx(metrics(project, "loss"))
    log = (project / "results/logs/train.tier1.log").read_text()
    assert re.search(r"step 2/3 .* loss \d\.\d+ .* tokens/s .* left", log)


def test_the_best_epoch_is_published_and_a_stalled_run_stops(tmp_path, tiny_llama):
    settings = {"method": "full", "scheduler": "constant", "warmup_fraction": 0, "eval_each_epoch": True}
    best = ProjectFolder.create(tmp_path / "best", tiny_llama, **settings)
    best.set_tier(num_epochs=40, keep_best=True, early_stopping_patience=2)
    best.build(Publish)
    losses, record = metrics(best, "eval_loss"), metadata(best)
    epochs = losses.index(min(losses)) + 1
    assert len(losses) == epochs + 2 < 40
    assert (record["best_checkpoint"], record["last_checkpoint"]) == (
        f"step-{4 * epochs}",
        f"step-{4 * epochs + 8}",
    )

    short = ProjectFolder.create(tmp_path / "short", tiny_llama, num_epochs=epochs, **settings)
    short.build(Publish)
    assert weights(best).read_bytes() == weights(short).read_bytes()


def test_more_epochs_continue_a_finished_run_only_when_asked(project):
    project.build(Publish)
    first = metrics(project, "loss")
    project.set_tier(num_epochs=3, continue_finished=True)
    continued = project.build(Train)
    project.build(Publish)
    assert metrics(project, "loss")[:8] == first and len(metrics(project, "loss")) == 12
    assert (metadata(project)["continued_from"]["num_epochs"], metadata(project)["resumed_from_step"]) == (
        2,
        8,
    )

    project.set_tier(continue_finished=False)
    assert project.build(Train) != continued
    project.build(Publish)
    assert (metadata(project)["continued_from"], metadata(project)["resumed_from_step"]) == (None, 0)


def test_lisa_trains_only_the_layers_that_it_drew(project, tiny_qwen):
    project.set_tier(model=str(tiny_qwen), method="lisa", lisa_layers=1, lisa_interval_steps=2, max_steps=4)
    project.build(Publish)
    drawn = metrics(project, "active_layers")
    assert drawn[0] == drawn[1] != drawn[2] == drawn[3]
    base = load_file(tiny_qwen / "model.safetensors")
    changed = [
        name for name, tensor in load_file(weights(project)).items() if not torch.equal(tensor, base[name])
    ]
    assert {int(name.split(".")[2]) for name in changed if ".layers." in name} == {*drawn[0], *drawn[2]}
    assert "lm_head.weight" in changed


@pytest.mark.parametrize("max_steps", [1, 8])
def test_adalora_prunes_to_its_budget(project, max_steps):
    project.set_tier(method="adalora", adalora_initial_r=8, lora_r=2, max_steps=max_steps, warmup_fraction=0)
    project.build(Publish)
    ranks = [
        int(value.count_nonzero()) for name, value in load_file(weights(project)).items() if "lora_E" in name
    ]
    assert sum(ranks) == 2 * len(ranks) and len(set(ranks)) > 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"learning_rate": 1e30, "optimizer": "sgd", "method": "lora"}, "not finite"),
        ({"target_modules": ["q_prj"]}, "has no 'q_prj'"),
        ({"method": "lisa", "lisa_layers": 3}, "`lisa_layers` is 3"),
        ({"optimizer": "paged_adamw_8bit"}, "paged_adamw_8bit"),
        ({"max_seq_length": 3}, "max_seq_length"),
    ],
)
def test_a_run_that_cannot_be_right_publishes_nothing(project, capsys, settings, named):
    project.set_tier(**settings)
    with pytest.raises(SystemExit):
        project.build(Publish)
    assert named in capsys.readouterr().err
    assert not (project / FINAL).exists()


@pytest.mark.system
def test_a_sharded_run_on_two_nodes_resumes_and_equals_one_process(tmp_path, tiny_llama, free_port):
    settings = {"method": "full", "learning_rate": 1e-3, "keep_best": True, "batch_size": 5}
    alone, shared = (
        ProjectFolder.create(tmp_path / name, tiny_llama, staging_rows(39), **settings) for name in "ab"
    )
    alone.build(Publish)
    shared.set_tier(nodes=2, sharding="fsdp")
    shared.build(Encode)

    def start():
        script = [sys.executable, str(CHECKOUT / "scripts/train.py"), "tier1"]
        meeting = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port)}
        options = {"cwd": shared.path, "stderr": subprocess.PIPE, "text": True}
        return [subprocess.Popen(script, env=meeting | {"NODE_RANK": rank}, **options) for rank in "01"]

    nodes = start()
    assert any("step 1/" in line for line in nodes[0].stderr)
    nodes[0].terminate()
    assert [bool(node.communicate(timeout=300) and node.returncode) for node in nodes] == [True, True]
    for node in start():
        assert (errors := node.communicate(timeout=300)[1]) is not None and node.returncode == 0, errors
    shared.build(Publish)
    assert metadata(shared)["resumed_from_step"] > 0 and metadata(shared)["ranks"] == 2
    for key in ("loss", "grad_norm", "eval_loss"):
        assert metrics(shared, key) == pytest.approx(metrics(alone, key), rel=1e-4)
    torch.testing.assert_close(load_file(weights(shared)), load_file(weights(alone)), atol=1e-4, rtol=0)


def test_each_epoch_holds_every_example_once_and_only_ids_and_seed_decide_the_steps():
    ids = [f"row{number // 2}" for number in range(21)]

    def steps(ids, seed=1, **sizes):
        sampler = Sampler(ids, Tier(model="any", num_epochs=2, **sizes), seed)
        return [[ids[position] for position in sampler.positions(step + 1)] for step in range(sampler.steps)]

    expected = steps(ids, batch_size=4, gradient_accumulation=1)
    assert [len(step) for step in expected] == [4, 4, 4, 4, 4, 1] * 2
    assert sorted(row for step in expected[6:] for row in step) == sorted(ids)
    assert expected[:6] != expected[6:]
    assert steps(ids[::-1], batch_size=1, gradient_accumulation=4) == expected
    assert steps(ids, seed=2, batch_size=4, gradient_accumulation=1) != expected


@pytest.mark.parametrize(("max_steps", "warmup_steps"), [(None, 9), (100, 3), (1, 0), (1000, 9)])
def test_warm_up_follows_the_real_step_count(max_steps, warmup_steps):
    sampler = Sampler([str(number) for number in range(1600)], Tier(model="any", max_steps=max_steps), 0)
    assert sampler.warmup_steps == warmup_steps
