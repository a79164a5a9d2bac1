"""The config's JSON Schema accepts what the loader does."""

import pytest
import yaml
from jsonschema import Draft202012Validator

from tiertune.config import load_config
from tiertune.config.schema import schema
from tiertune.errors import UserError
from tiertune.workflow.scaffold import recipes

CONFIG = "data: {sources: {a: {path: a.csv, SOURCE}}}\ntiers: {tier1: {model: m}, tier2: {TIER}}\nREST"


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(schema())
    return Draft202012Validator(schema())


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_fits(validator, recipe):
    validator.validate(yaml.safe_load(recipes()[recipe].read_bytes()))


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"TIER": "start_from: tier1"}, True),
        ({"TIER": "model: m, learning_rate: 1e-4, lora_r: '8', keep_best: 'Yes', max_steps: null"}, True),
        ({"TIER": "model: m, sweep: {learning_rate: [1e-4, 0.1], loss_weights: [{answer: 2}]}"}, True),
        ({"SOURCE": "ignore_columns: 2024"}, True),
        ({"SOURCE": "ignore_columns: [a, 2024], keywords: oncology"}, True),
        ({"REST": "cascade: {tiers: [1, tier2]}"}, True),
        ({"TIER": "lora_r: 8"}, False),
        ({"TIER": "model: m, lora_rank: 8"}, False),
        ({"TIER": "model: m, lora_r: 0"}, False),
        ({"TIER": "model: m, lora_r: yes"}, False),
        ({"TIER": "model: m, learning_rate: fast"}, False),
        ({"TIER": "model: m, objective: ppo"}, False),
        ({"TIER": "model: m, sweep: {lora_r: 8}"}, False),
        ({"TIER": "model: m, sweep: {method: [best]}"}, False),
        ({"TIER": "model: m, sweep: {seed: [1]}"}, False),
        ({"TIER": "model: m}, a b: {model: m"}, False),
        ({"SOURCE": "split: dev"}, False),
        ({"REST": "evaluation: {gates: [{at_least: 1}]}"}, False),
    ],
    ids=str,
)
def test_the_schema_and_the_loader_agree(validator, tmp_path, change, is_valid):
    text = CONFIG
    for slot, value in ({"SOURCE": "", "TIER": "model: m", "REST": ""} | change).items():
        text = text.replace(slot, value)
    (tmp_path / "config.yaml").write_text(text)
    try:
        loads = bool(load_config(tmp_path / "config.yaml"))
    except UserError:
        loads = False
    assert (validator.is_valid(yaml.safe_load(text)), loads) == (is_valid, is_valid)
