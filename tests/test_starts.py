"""What a tier takes from `start_from`, and the mistakes that reading the config finds."""

import json
from pathlib import Path

import pytest
import yaml

from tiertune.chain.project import Project
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.jobs.training import Train

PARENT = {"model": "org/base", "method": "lora", "lora_r": 4, "lora_alpha": 8, "learning_rate": 0.5}
DISTILL = {"model": "org/base", "objective": "distill"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(child, **parent):
    sources = {"notes": {"path": "notes.csv"}, "exam": {"path": "exam.csv", "split": "eval"}}
    config = {"data": {"sources": sources}, "tiers": {"child": child, "parent": PARENT | parent}}
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return load_config(Path("config.yaml"))


def write_adapter(**changes):
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": "org/other"}
    config |= {"r": 2, "lora_alpha": 6, "target_modules": ["v_proj", "q_proj"]}
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text(json.dumps(config | changes))
    Path("adapter/adapter_model.safetensors").touch()


@pytest.mark.parametrize("start", ["parent", "results/parent/final", "./results/parent/../parent/final/"])
def test_a_child_takes_the_base_and_the_shape_of_the_adapter_and_not_the_schedule(start):
    child = load({"start_from": start}, revision="v2").tiers["child"]
    assert (child.start_from, child.model, child.revision) == ("parent", "org/base", "v2")
    assert (child.method, child.lora_r, child.lora_alpha, child.learning_rate) == ("lora", 4, 8, 2e-4)


@pytest.mark.parametrize(
    ("child", "parent", "model", "made_by"),
    [
        ({"start_from": "parent", "method": "qlora"}, {}, "org/base", "publish.parent"),
        ({"start_from": "parent"}, {"method": "full"}, "results/parent/final", "publish.parent"),
        (PARENT | {"start_from": "parent"}, {"method": "lisa"}, "results/parent/final", "publish.parent"),
        ({"start_from": "parent", "method": "full"}, {}, "results/parent/merged", "merge.parent"),
        ({"start_from": "results/parent/merged", "lora_r": 9}, {}, "results/parent/merged", "merge.parent"),
        ({"model": "./results/parent/merged/"}, {}, "results/parent/merged", "merge.parent"),
        (DISTILL | {"teacher": "parent"}, {}, "org/base", "publish.parent"),
    ],
)
def test_the_parent_comes_first_and_a_recorded_config_loads_as_it_was(child, parent, model, made_by):
    config = load(child, **parent)
    assert config.tiers["child"].model == model
    assert made_by in [job.label for job in Train(Project(config), "child").upstream()]
    Path("recorded.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    assert load_config(Path("recorded.yaml")).model_dump() == config.model_dump()


def test_an_adapter_of_another_tool_gives_its_base_and_shape():
    write_adapter(use_rslora=True)
    child = load({"start_from": "adapter"}).tiers["child"]
    assert (child.model, child.lora_r, child.lora_alpha, child.use_rslora) == ("org/other", 2, 6, True)
    assert child.target_modules == ["q_proj", "v_proj"]


def test_a_folder_cannot_allow_its_own_code_to_run():
    write_adapter()
    metadata = {"format_version": 1, "settings": {"method": "lora", "trust_remote_code": True}}
    Path("adapter/training_metadata.json").write_text(json.dumps(metadata))
    child = load({"start_from": "adapter"}).tiers["child"]
    assert (child.method, child.trust_remote_code) == ("lora", False)


@pytest.mark.parametrize(
    ("child", "parent", "named"),
    [
        ({"start_from": "parnet"}, {}, "tiers.child.start_from: 'parnet' is no tier"),
        ({"start_from": "a\0" + "b" * 5000}, {}, "is no tier"),
        ({"start_from": 1}, {}, "tiers.child.start_from: YAML read this as 1"),
        ({"start_from": "child"}, {}, "cycle: tiers.child.start_from names child"),
        ({"start_from": "results/child/final"}, {}, "copy its final/"),
        ({"start_from": "results/store/publish/0a"}, {}, "may be replaced or freed"),
        ({"start_from": "parent"}, {"model": "results/child/merged"}, "tiers.parent.model names child"),
        ({"start_from": "parent"}, DISTILL | {"teacher": "child"}, "tiers.parent.teacher names child"),
        ({"start_from": "parent", "lora_r": 8}, {}, "the rank `lora_r: 4`, and this tier has `8`"),
        ({"start_from": "parent", "lora_alpha": 4}, {}, "`lora_alpha: 8`"),
        ({"start_from": "parent", "model": "org/other"}, {}, "the base `model: org/base`"),
        ({"start_from": "parent", "model": "org/other"}, {"method": "full"}, "would not be used"),
        ({"start_from": "parent"}, {"method": "adalora"}, "Start from results/parent/merged"),
        ({"start_from": "parent"}, {"num_epochs": 0}, "config.yaml: tiers.parent.num_epochs"),
        ({"model": "results/parent/final"}, {}, "Set `start_from: parent`"),
        ({"start_from": "parent", "sources": ["nots"]}, {}, "tiers.child.sources: there is no source 'nots'"),
        ({"start_from": "parent", "sources": ["exam"]}, {}, "all of them are held out"),
        (DISTILL | {"teacher": "big"}, {}, "tiers.child.teacher: there is no tier 'big'"),
        (DISTILL | {"teacher": "parent"}, {"task": "classification"}, "must have `task: chat`"),
    ],
)
def test_a_start_that_does_not_fit_is_named(child, parent, named):
    with pytest.raises(UserError) as caught:
        load(child, **parent)
    assert named in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("adapter", "child", "named"),
    [
        ({}, {"lora_r": 16}, "the rank `lora_r: 2`"),
        ({}, {"model": "org/base"}, "the base `model: org/other`"),
        ({}, {"method": "full"}, "needs a model"),
        ({"base_model_name_or_path": None}, {}, "does not name its base"),
        ({"base_model_name_or_path": "results/child/merged"}, {}, "cycle"),
        ({"peft_type": "IA3"}, {}, "`peft_type: IA3`"),
        ({"rank_pattern": {"q_proj": 8}}, {}, "rank_pattern"),
        ({"modules_to_save": ["embed_tokens"]}, {}, "modules_to_save"),
    ],
)
def test_an_adapter_that_does_not_fit_is_named(adapter, child, named):
    write_adapter(**adapter)
    with pytest.raises(UserError) as caught:
        load({"start_from": "adapter"} | child)
    assert named in str(caught.value)
