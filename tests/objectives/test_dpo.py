"""DPO's step is TRL's, and a tier learns its pairs."""

import math
import shutil

import numpy as np
import pytest

from support.chat_families import assistant, family_prompts, trained_texts, user
from support.pairs import dpo_step
from support.project import ProjectFolder
from support.runs import on_two_ranks, terminated_at, weights
from support.steps import assert_same_step, checked, computed, plain_loss
from tiertune.config import Tier
from tiertune.files import read_json, write_json
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.training import Publish
from tiertune.modeling.prompts import Unencodable
from tiertune.records import Record
from tiertune.tokens.encoder import Encoder
from tiertune.training.dropout import without_dropout
from tiertune.training.sampler import Sampler
from tiertune.training.step import Stepper

PAIRS = [
    {"prompt": f"What is the stage of case {number}?", "chosen": "Stage: II", "rejected": "tumour node the"}
    for number in range(40)
]


@pytest.mark.parametrize("kind", ["llama", "qwen"])
def test_the_step_is_trls_however_it_is_split(kind):
    loss, examples, expected = dpo_step(kind)
    assert abs(expected[0] - math.log(2)) > 0.005
    for batch_size in (1, 4):
        assert_same_step(computed(Stepper(loss, batch_size), examples), expected, 1e-3)
    for batching in ("auto", "padded", "packed"):
        stepper, check = checked(loss, examples=examples, batching=batching)
        assert not check.turned_off and stepper.loss.fused_head
        assert stepper.shares_prefix == ((kind, batching) == ("llama", "auto"))
        assert_same_step(computed(stepper, examples), expected, 1e-3)


@pytest.mark.system
def test_two_ranks_compute_trls_step():
    assert on_two_ranks("support.pairs").count("agrees on") == 4


def test_a_step_holds_whole_pairs_and_its_size_counts_them():
    ids = [str(number // 2) for number in range(22)]
    sampler = Sampler(ids, Tier(model="any", batch_size=2, gradient_accumulation=2), 0, group_size=2)
    steps = [sampler.positions(step) for step in (1, 2, 3)]
    assert list(map(len, steps)) == [8, 8, 6] and sampler.steps_per_epoch == 3
    firsts, seconds = np.concatenate(steps).reshape(-1, 2).T
    assert sorted(firsts) == list(range(0, 22, 2)) and (seconds == firsts + 1).all()


def test_only_the_last_answers_are_compared():
    prompts, chat = family_prompts("chatml", objective="dpo"), [user("Q1"), assistant("A1"), user("Q2")]
    row = Record("row", "cases", [*chat, assistant("good")], rejected=assistant("bad"))
    assert trained_texts(prompts, Encoder(prompts).encode(row).examples) == [
        "good<|im_end|>",
        "bad<|im_end|>",
    ]
    with pytest.raises(Unencodable, match="no rejected answer"):
        Encoder(prompts).encode(Record("row", "cases", row.messages))


def test_a_tier_learns_its_pairs_resumes_and_reports_them(tmp_path, tiny_llama):
    settings = {"objective": "dpo", "eval_each_epoch": True}
    whole, broken = (ProjectFolder.create(tmp_path / name, tiny_llama, PAIRS, **settings) for name in "ab")
    with whole.config() as config:
        config["evaluation"] = {"max_new_tokens": 8}
    whole.build(Evaluate)
    with terminated_at(3):
        broken.build(Publish)
    broken.build(Publish)
    assert weights(broken) == weights(whole)

    metrics = whole.jsonl("results/tier1/final/metrics.jsonl")
    assert metrics[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    report = whole.json("results/tier1/eval/report.json")
    assert (report["verdict_metric"], report["verdict"]) == ("preference_accuracy", "better")
    assert (report["base"]["preference_accuracy"], report["tuned"]["preference_accuracy"]) == (0.5, 1)
    assert report["differences"]["preference_margin"]["low"] > 0 and "answer_length" in report["differences"]
    margins = np.array(
        [row["tuned"]["margin"] for row in whole.jsonl("results/tier1/eval/predictions.jsonl")]
    )
    assert np.logaddexp(0, -margins).mean() == pytest.approx(metrics[-1]["eval_loss"], rel=1e-3)

    whole.set_tier(dpo_beta=0.2, learning_rate=0.001)
    whole.build(Publish)
    assert len(list(whole.path.glob("results/store/score/*/train.bin"))) == 1
    whole.tiertune("verify", "results/tier1/final")


def test_a_models_own_dropout_is_off_while_it_trains_and_stays_in_its_config(tmp_path, tiny_llama):
    config = shutil.copytree(tiny_llama, tmp_path / "model") / "config.json"
    write_json(config, read_json(config) | {"attention_dropout": 0.5})
    settings = {"objective": "dpo", "dpo_beta": 1, "method": "full", "max_steps": 1}
    project = ProjectFolder.create(tmp_path / "project", tmp_path / "model", PAIRS, **settings)
    project.build(Publish)
    [first] = project.jsonl("results/tier1/final/metrics.jsonl")
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert project.json("results/tier1/final/config.json")["attention_dropout"] == 0.5


def test_an_adapters_dropout_stays_on_when_the_models_is_off():
    loss = plain_loss("llama", lora_dropout=0.1)
    with without_dropout(loss.model, keep_adapters=True):
        assert loss.is_random()
    with without_dropout(loss.model):
        assert not loss.is_random()
