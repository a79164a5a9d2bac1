"""Each recipe, with only its model, data and sizes changed."""

import csv
import warnings

import pytest
import torch
import yaml
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from support.project import CHECKOUT, ProjectFolder, staging_rows
from tiertune.config import load_config
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train

RECIPES = sorted(path.stem for path in (CHECKOUT / "recipes").glob("*.yaml"))
FINAL = "results/tier1/final"


def from_recipe(path, name, model, **sizes):
    config = yaml.safe_load((CHECKOUT / f"recipes/{name}.yaml").read_bytes())
    for tier in config["tiers"].values():
        tier |= {"model": str(model), "threads": 1} | sizes
    (path / "data").mkdir(parents=True)
    project = ProjectFolder(path)
    project.write_config(config)
    return project


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def losses(project, tier="tier1", key="loss"):
    return [row[key] for row in project.jsonl(f"results/{tier}/final/metrics.jsonl") if key in row]


def assert_learns(project, tier="tier1"):
    """The last epoch against the first: both hold the same examples."""
    found, epochs = (
        losses(project, tier),
        project.json(f"results/{tier}/final/training_metadata.json")["num_epochs"],
    )
    steps = len(found) // epochs
    assert sum(found[-steps:]) < 0.99 * sum(found[:steps])


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_is_a_complete_config(name):
    assert load_config(CHECKOUT / f"recipes/{name}.yaml").tiers


@pytest.mark.parametrize("name", ["oncoagent", "oncoagent-corpus"])
def test_the_production_recipes_have_oncoagents_settings(name):
    config = load_config(CHECKOUT / f"recipes/{name}.yaml")
    keys = [
        "model",
        "lora_r",
        "lora_alpha",
        "batch_size",
        "gradient_accumulation",
        "learning_rate",
        "num_epochs",
        "save_steps",
    ]
    assert [[getattr(tier, key) for key in keys] for tier in config.tiers.values()] == [
        ["Qwen/Qwen3.5-9B", 16, 32, 8, 2, 2e-4, 3, 500],
        ["Qwen/Qwen3.6-27B", 32, 64, 4, 4, 1e-4, 1, 250],
    ]
    shared = {"method": "qlora", "max_seq_length": 2048, "lora_dropout": 0, "target_modules": None}
    shared |= {
        "optimizer": "adamw_8bit",
        "scheduler": "cosine",
        "warmup_fraction": 0.03,
        "weight_decay": 0.01,
    }
    shared |= {"max_grad_norm": 1.0, "precision": "bf16", "keep_checkpoints": 3}
    assert config.seed == 42
    assert all(tier.model_dump(include=set(shared)) == shared for tier in config.tiers.values())


def oncoagent(path, model):
    project = from_recipe(path, "oncoagent", model, learning_rate=0.01, batch_size=4, num_epochs=2)
    project.write_rows(staging_rows(16))
    with project.config() as config:
        config["data"] = {"eval_fraction": 0, "sources": {"cases": {"path": "cases.jsonl"}}}
        del config["container"], config["evaluation"]["benchmarks"]
    return project


def assert_fits_the_multimodal_class(adapter, base):
    model = AutoModelForImageTextToText.from_pretrained(base)
    tokens = torch.arange(10, 30)[None]
    before = model(input_ids=tokens).logits
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        tuned = PeftModel.from_pretrained(model, adapter)
    saved = load_file(adapter / "adapter_model.safetensors")
    assert saved.keys() == get_peft_model_state_dict(tuned).keys()
    assert all(key.startswith("base_model.model.model.language_model.layers.") for key in saved)
    assert {key.split(".")[-3] for key in saved} == {
        *("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
        *("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"),
    }
    assert (tuned(input_ids=tokens).logits - before).abs().max() > 0.1


def test_oncoagent_trains_a_multimodal_qwen_on_both_backends(tmp_path, tiny_qwen_multimodal):
    plain, unsloth = (oncoagent(tmp_path / name, tiny_qwen_multimodal) for name in "ab")
    unsloth.set_tier(backend="unsloth", batching="packed")
    plain.build(Publish)
    unsloth.build(Encode)
    unsloth.snakemake(FINAL)  # Unsloth patches the process that imports it.
    for project in (plain, unsloth):
        assert_learns(project)
        assert_fits_the_multimodal_class(project / FINAL, tiny_qwen_multimodal)
    assert losses(unsloth)[0] == pytest.approx(losses(plain)[0], rel=1e-3)
    record = unsloth.json(f"{FINAL}/training_metadata.json")
    assert (record["backend"], record["precision"]) == ("unsloth", "bf16")
    assert record["kernels"] == {"attention": "per_example", "convolution": "shifted", "delta_rule": "torch"}
    assert record["strategies"][0]["nf4_expanded"] and not record["opening_check"]["turned_off"]
    state = torch.load(unsloth.build(Train) / "checkpoint/state.pt", weights_only=True)["optimizer"]["state"]
    assert "exp_avg" not in state[0], "Unsloth put torch's AdamW in place of the 8-bit one"
    assert not list(unsloth.path.glob("unsloth*"))


def test_a_capped_trial_leaves_the_finished_adapter_alone(project):
    project.build(Publish)
    finished = (project / FINAL / "SHA256SUMS").read_bytes()
    project.tiertune("train", "--tier", "1", "--max_steps", "3", "--resume")
    assert project.json("results/tier1/trial/training_metadata.json")["steps"] == 3
    assert (project / FINAL / "SHA256SUMS").read_bytes() == finished
    assert "Nothing to be done" in project.snakemake(FINAL).stdout


def test_agent_traces(tmp_path, tiny_qwen):
    def trace(number):
        call = {"type": "function", "function": {"name": "get_trial", "arguments": {"id": number}}}
        turns = [
            {"role": "user", "content": f"Open trial {number}."},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "RESULT"},
            {"role": "assistant", "content": "Found it."},
        ]
        return {"messages": turns}

    project = from_recipe(tmp_path, "agent-traces", tiny_qwen, num_epochs=2, learning_rate=1e-3)
    project.write_rows(map(trace, range(20)), "data/traces.jsonl")
    with project.config() as config:
        config["data"]["eval_fraction"] = 0.25
    project.build(Publish)
    assert_learns(project)
    assert project.json(f"{FINAL}/training_metadata.json")["final_metrics"]["eval_loss"] == min(
        losses(project, key="eval_loss")
    )
    assert AutoModelForCausalLM.from_pretrained(project / FINAL).config.use_cache


@pytest.mark.system
def test_responses_only_on_two_ranks_equals_one(tmp_path, tiny_llama):
    sizes = {"num_epochs": 2, "learning_rate": 0.002}
    one, two = (
        from_recipe(tmp_path / str(gpus), "responses-only", tiny_llama, gpus=gpus, **sizes) for gpus in (1, 2)
    )
    for project in (one, two):
        project.write_rows(staging_rows(), "data/chats.jsonl")
    one.build(Publish)
    two.build(Publish)
    assert_learns(two)
    assert two.json(f"{FINAL}/training_metadata.json")["ranks"] == 2
    assert losses(two) == pytest.approx(losses(one), rel=1e-4)


def fanout(path, model, count, **sizes):
    project = from_recipe(path, "query-fanout", model, **sizes)
    rows = [(f"s{number}.org", f"stage {number}", "tumour stage") for number in range(count)]
    write_csv(project / "data/fanout.csv", [("url", "query", "fanout"), *rows])
    return project


def test_query_fanout_on_mt5(tmp_path, tiny_mt5):
    project = fanout(tmp_path, tiny_mt5, 40, max_seq_length=64)
    project.build(Evaluate)
    assert_learns(project)
    report = project.json("results/tier1/eval/report.json")
    assert report["tuned"]["loss"] < report["base"]["loss"]
    assert {"exact_match", "length_difference"} <= report["tuned"].keys()


@pytest.mark.system
def test_query_fanout_on_flan_t5(tmp_path):
    project = fanout(tmp_path, "google/flan-t5-small", 40, threads=2)
    project.snakemake("results/tier1/eval/report.json")
    report = project.json("results/tier1/eval/report.json")
    assert (report["base"]["exact_match"], report["tuned"]["exact_match"]) == (0, 1)


def test_adalora_and_lisa_with_loss_weights(tmp_path, tiny_qwen):
    project = from_recipe(tmp_path, "sft-methods", tiny_qwen, learning_rate=0.005, batch_size=4, num_epochs=2)
    rows = [row | {"completion": f"<think>node</think>{row['completion']}"} for row in staging_rows(30)]
    project.write_rows(rows, "data/chats.jsonl")
    for tier in ("tier1", "tier2"):
        project.build(Publish, tier)
        assert_learns(project, tier)
    adapter = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_qwen), project / FINAL)
    assert adapter.peft_config["default"].peft_type == "ADALORA"


def test_classification(tmp_path, tiny_llama):
    project = from_recipe(tmp_path, "classification", tiny_llama, learning_rate=0.01, batch_size=4)
    rows = [(f"case {number} is {('tumour', 'node')[number % 2]}", "TN"[number % 2]) for number in range(60)]
    write_csv(project / "data/labelled.csv", [("text", "label"), *rows])
    project.build(Evaluate)
    assert_learns(project)
    assert project.json("results/tier1/eval/report.json")["tuned"]["accuracy"] == 1
