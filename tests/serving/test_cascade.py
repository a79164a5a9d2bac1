"""The cascade as a stage, and `tiertune predict --tier cascade`."""

import weakref
from collections import Counter

import pytest

from support.audited import answer, flip_byte, jobs_run
from support.project import ProjectFolder, staging_rows
from tiertune.audit.lineage import Lineage
from tiertune.errors import UserError
from tiertune.evaluation.model_pair import ModelPair
from tiertune.files import write_json
from tiertune.jobs.cascade import Certify
from tiertune.jobs.training import Publish

THRESHOLDS = "results/cascade/cascade.json"


def test_it_answers_as_certified_with_one_model_in_memory(cascade, predict, monkeypatch):
    loaded, load = [], ModelPair.tuned

    def alone(models):
        assert not any(earlier() for earlier in loaded)
        loaded.append(weakref.ref(model := load(models)))
        return model

    monkeypatch.setattr(ModelPair, "tuned", alone)
    lines = predict(cascade, "test.jsonl", "--tier", "cascade")
    assert len(loaded) == 2

    test, tiers = cascade.json(THRESHOLDS)["tests"]["other"], Counter(line["tier"] for line in lines)
    assert tiers.keys() == {"tier1", "tier2", None}
    assert test["shares"] == {name: tiers[name] / 60 for name in ("tier1", "tier2")}
    answered = [
        (line, row) for line, row in zip(lines, cascade.jsonl("test.jsonl"), strict=True) if line["tier"]
    ]
    assert test["wrong"] == sum(line["answer"] != row["stage"] for line, row in answered)
    assert {(line["answer"], line["confidence"]) for line in lines if not line["tier"]} == {(None, None)}
    assert cascade.json("answers.jsonl.json")["rows"]["abstained"] == tiers[None]


def test_a_row_that_one_tier_cannot_read_is_answered_by_none(cascade, predict):
    cascade.set_tier(max_seq_length=200)
    cascade.build(Certify, "all")
    cascade.write_rows([{"note": "node " * 40 + "case 1 is II"}, {"note": "case 1 is II"}], "new.jsonl")
    long, short = predict(cascade, "new.jsonl", "--tier", "cascade")
    assert (long["tier"], long["answer"], short["answer"]) == (None, None, "II")
    assert long["error"].endswith("max_seq_length is 24")


def test_thresholds_of_another_model_or_bound_are_refused(cascade, predict):
    with cascade.config() as config:
        config["project"] = "renamed"
    cascade.build(Publish)
    assert predict(cascade, "test.jsonl", "--tier", "cascade")

    cascade.set_tier(max_steps=2)
    cascade.build(Publish)
    with pytest.raises(UserError, match="belongs to another model than the one now in results/tier1/final"):
        predict(cascade, "test.jsonl", "--tier", "cascade")

    with cascade.config() as config:
        config["cascade"]["max_error"] = 0.001
    with pytest.raises(UserError, match="made for another `cascade`"):
        predict(cascade, "test.jsonl", "--tier", "cascade")
    cascade.build(Certify, "all")
    with pytest.raises(UserError, match=r"not certified.*needs at least 3,069"):
        predict(cascade, "test.jsonl", "--tier", "cascade")


def test_thresholds_that_were_edited_are_refused(cascade, predict):
    stored = cascade.json(THRESHOLDS)
    stored["tiers"][0]["threshold"] = 0
    write_json(cascade / THRESHOLDS, stored)
    with pytest.raises(UserError, match="was altered, so its thresholds are not certified"):
        predict(cascade, "test.jsonl", "--tier", "cascade")


def test_it_is_a_stage_of_the_chain_and_of_the_default_target(cascade):
    (cascade / "results/cascade/report.html").unlink()
    assert jobs_run(cascade.snakemake()) == {"cascade.all", "compare.all"}
    assert answer(cascade, "verify")["faults"] == []
    flip_byte(cascade / THRESHOLDS)
    assert [fault["path"] for fault in answer(cascade, "verify")["faults"]] == [THRESHOLDS]


def test_the_config_that_reproduces_one_tier_loads_without_the_others(cascade):
    cascade.write_config(Lineage.find(cascade / "results/tier1/final").config)
    assert list(cascade.job(Publish).project.config.tiers) == ["tier1"]


@pytest.mark.parametrize(
    ("tiers", "settings", "message"),
    [
        (["tier1", "tier9"], {}, "cascade.tiers: There is no tier 'tier9'"),
        (["tier1", 1], {}, "names a tier twice"),
        (["tier1"], {"keep_best": True}, "tiers.tier1 chooses its checkpoint on the held-out rows"),
        (["child"], {"early_stopping_patience": 1}, "tiers.tier1 chooses .* cannot certify child"),
        (["tier1"], {"task": "classification", "problem_type": "regression"}, "neither right nor wrong"),
    ],
)
def test_what_cannot_be_certified_is_refused_before_anything_trains(project, tiers, settings, message):
    project.set_tier(**settings)
    if "child" in tiers:
        project.set_tier("child", start_from="tier1", early_stopping_patience=None)
    with project.config() as config:
        config["cascade"] = {"tiers": tiers}
    with pytest.raises(UserError, match=message):
        project.job(Certify, "all").needs()


def test_a_tier_evaluated_on_other_prompts_than_it_will_get_is_refused(tmp_path, tiny_qwen, capfd):
    rows = [row | {"reasoning": "node"} if number % 2 else row for number, row in enumerate(staging_rows())]
    project = ProjectFolder.create(tmp_path, tiny_qwen, rows, method="lora", max_steps=1)
    with project.config() as config:
        config |= {"cascade": {"tiers": [1]}, "evaluation": {"max_new_tokens": 2}}
    with pytest.raises(SystemExit):
        project.build(Certify, "all")
    assert "with reasoning only where the reference has some" in capfd.readouterr().err
    project.set_tier(thinking=False)
    project.build(Certify, "all")
    assert project.json(THRESHOLDS)["reason"].startswith("It has 8 independent held-out rows")


def test_a_tier_that_would_train_on_test_rows_alone_is_refused(project):
    with project.config() as config:
        config["data"]["sources"]["other"] = {"path": "cases.jsonl", "split": "test"}
    project.set_tier(sources=["other"])
    with pytest.raises(UserError, match="all of them are held out"):
        project.job(Publish)


def test_a_tier_may_be_named_cascade_until_the_config_has_one(project, tiny_llama, predict):
    project.set_tier("cascade", model=str(tiny_llama), task="classification", method="lora", max_steps=1)
    project.build(Publish, "cascade")
    assert "tier" not in predict(project, "cases.jsonl", "--tier", "cascade")[0]
    with project.config() as config:
        config["cascade"] = {"tiers": ["tier1"]}
    with pytest.raises(UserError, match="results/cascade has another use"):
        project.job(Publish)
