"""Multi-label and regression tiers, against transformers' losses and scikit-learn's metrics."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import AutoModelForSequenceClassification

from support.project import ProjectFolder
from tiertune.config.evaluation import Evaluation
from tiertune.data.label_lists import label_set
from tiertune.data.reasons import Rejected
from tiertune.examples import Encoding, Examples
from tiertune.files import read_jsonl
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Merge
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish
from tiertune.tokens.viewing import Viewer

SETS = (["wet", "torn"], ["wet"], [], ["late", "torn"])
WORDS = ("tumour", "node", "stage", "answer")


def evaluated(path, model, problem_type, labels):
    rows = [
        {"text": f"case {number} is {WORDS[number % 4]}", "label": labels[number % 4]} for number in range(80)
    ]
    settings = {"task": "classification", "problem_type": problem_type, "eval_each_epoch": True}
    project = ProjectFolder.create(path, model, rows, num_epochs=4, learning_rate=0.003, **settings)
    project.build(Evaluate)
    assert_warns_of_just_the_gates_that_cannot_be_measured(project)
    return (
        project,
        project.json("results/tier1/eval/report.json"),
        project.jsonl("results/tier1/eval/predictions.jsonl"),
    )


def assert_warns_of_just_the_gates_that_cannot_be_measured(project):
    asked = {"accuracy", "macro_f1", "micro_f1", "mae", "r2", "exact_match", "stop_rate", "loss"}
    gated = Evaluation(gates=[{"metric": metric, "at_least": 0} for metric in asked])
    warnings = gated.hopeless_gates("tier1", project.job(Evaluate).tier)
    measured = project.json("results/tier1/eval/report.json")["tuned"].keys()
    assert {re.search(r"no metric (\w+)", warning)[1] for warning in warnings} == asked - measured


def assert_transformers_loss(project, report, as_labels):
    """The merged model, loaded plainly, knows its problem type and gives the held-out loss."""
    model = AutoModelForSequenceClassification.from_pretrained(project.build(Merge))
    losses = [
        model(
            torch.tensor(each.input_ids)[None].long(), labels=torch.tensor(as_labels(each.labels))[None]
        ).loss.item()
        for each in Examples(project.build(Encode) / "eval")
    ]
    while_training = project.jsonl("results/tier1/final/metrics.jsonl")[-1]["eval_loss"]
    assert [report["tuned"]["loss"], while_training] == pytest.approx([np.mean(losses)] * 2, rel=1e-3)
    assert report["verdict"] == "better" and "perplexity" not in report["tuned"]


def test_multi_label(tmp_path, tiny_llama):
    project, report, rows = evaluated(tmp_path, tiny_llama, "multi_label", SETS)
    assert_transformers_loss(project, report, np.float32)
    assert all(row["label"] == sorted(SETS[WORDS.index(row["prompt"].split()[-1])]) for row in rows)
    flags = MultiLabelBinarizer().fit(SETS).transform
    for side in ("base", "tuned"):
        true, given = flags([row["label"] for row in rows]), flags([row[side]["label"] for row in rows])
        assert report[side]["accuracy"] == pytest.approx(metrics.accuracy_score(true, given))
        for average in ("micro", "macro"):
            expected = metrics.f1_score(true, given, average=average, zero_division=0)
            assert report[side][f"{average}_f1"] == pytest.approx(expected)


def test_regression(tmp_path, tiny_llama):
    project, report, rows = evaluated(tmp_path, tiny_llama, "regression", (-1.5, 0.1, 1, 2.25))
    assert_transformers_loss(project, report, lambda bits: bits.view(np.float32))
    assert {row["label"] for row in rows} == {-1.5, 0.1, 1, 2.25}
    named = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
    }
    for side in ("base", "tuned"):
        true, given = [row["label"] for row in rows], [row[side]["label"] for row in rows]
        for name, metric in named.items():
            assert report[side][name] == pytest.approx(metric(true, given))
    page = (project / "results/tier1/eval/report.html").read_text()
    assert f"Always answering “{np.median(true):g}”" in page
    assert f"{metrics.mean_absolute_error(true, [np.median(true)] * len(true)):.3f}" in page


@pytest.mark.parametrize(
    ("file", "problem_type", "classes", "shown"),
    [
        ("multi_label.jsonl", "multi_label", ["torn", "wet"], {'["torn", "wet"]', '["wet"]', '["torn"]'}),
        ("scores.jsonl", "regression", ["value"], {"0.5", "1.0", "2.25"}),
    ],
)
def test_the_shared_cases(tmp_path, shared_cases, tiny_llama, file, problem_type, classes, shown):
    rows = list(read_jsonl(shared_cases / file))
    project = ProjectFolder.create(
        tmp_path, tiny_llama, rows, task="classification", problem_type=problem_type
    )
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    viewer = Viewer(build := project.build(Encode))
    assert Encoding.read(build / "encoding.json").classes == classes and len(viewer.examples) == len(rows)
    assert {viewer.segments(example)[-1].text for example in viewer.examples} == shown


@pytest.mark.parametrize("cell", [["wet", "torn"], '["wet","torn"]', "['torn', 'wet']", [" wet", "torn"]])
def test_a_set_of_labels_has_one_spelling(cell):
    assert label_set(cell, "label", wanted=True) == '["torn", "wet"]'


@pytest.mark.parametrize(
    "cell", [[0, 1, 0], ["O", "B-DRUG", "O"], [0.2, 0.8], [{"name": "wet"}], "['a' 'b']"]
)
def test_other_lists_are_no_set_of_labels(cell):
    with pytest.raises(Rejected):
        label_set(cell, "label", wanted=True)


def test_a_classifier_goes_on_from_its_head(tmp_path, tiny_llama):
    project = ProjectFolder.create(tmp_path, tiny_llama, task="classification", max_steps=2)
    project.set_tier("child", start_from="tier1", learning_rate=0, max_steps=1)
    child = load_file(project.build(Publish, "child") / "adapter_model.safetensors")
    parent = load_file(project / "results/tier1/final/adapter_model.safetensors")
    assert any("score" in key for key in parent) and all(
        torch.equal(child[key], parent[key]) for key in parent
    )
