"""Test sources and the production model, from raw rows to the gate."""

import shutil
from pathlib import Path

import pytest

from support.audited import answer, flip_byte
from support.project import ProjectFolder, staging_rows
from tiertune.errors import UserError
from tiertune.jobs.evaluation import Evaluate, Gate
from tiertune.workflow.mounts import mount_options

REPORT = "results/tier1/eval/report.json"
PREDICTIONS = "results/tier1/eval/predictions.jsonl"
FIRST_RELEASE = Path(__file__).parents[1] / "fixtures/project-0.1.0.tar.xz"
QUICK = {"method": "lora", "precision": "fp32"}


def evaluate(project, **settings):
    with project.config() as config:
        config["evaluation"] = config.get("evaluation", {}) | settings
    project.build(Evaluate)
    return project.json(REPORT)


def add_test_source(project, name, rows):
    project.write_rows(rows, f"{name}.jsonl")
    with project.config() as config:
        config["data"]["sources"][name] = {"path": f"{name}.jsonl", "split": "test"}


def builds(project, *stages):
    return [len([*project.path.glob(f"results/store/{stage}/*/")]) for stage in stages]


def other_rows(count, start=0):
    return [
        {
            "prompt": f"A tumour with node {at}?",
            "completion": f"Stage: {'I' * (1 + at % 2)}",
            "sex": "fm"[at % 2],
        }
        for at in range(start, start + count)
    ]


@pytest.fixture(scope="module")
def released(tmp_path_factory, tiny_llama):
    project = ProjectFolder.create(
        tmp_path_factory.mktemp("released"), tiny_llama, sources=["cases"], **QUICK
    )
    evaluate(project, label={"pattern": r"Stage: (\w+)"}, max_new_tokens=8)
    return project


@pytest.fixture
def copied(released, tmp_path):
    return ProjectFolder(shutil.copytree(released.path, tmp_path / "copy"))


def test_test_sources_retrain_nothing_and_what_needs_no_model_runs_none(copied, released):
    add_test_source(copied, "north", [*other_rows(6), {"prompt": "x z " * 200, "completion": "Stage: I"}])
    add_test_source(copied, "south", other_rows(2, start=50))
    report, before = evaluate(copied), released.json(REPORT)
    assert builds(copied, "encode", "train", "predict") == [1, 1, 2]
    assert (report["rows"], report["tuned"]) == (before["rows"], pytest.approx(before["tuned"]))
    assert [test["rows"]["scored"] for test in report["tests"].values()] == [6, 2]
    [long_row] = [row["id"] for row in copied.jsonl("results/data/test.jsonl") if "x z" in str(row)]
    [dropped] = report["tests"]["north"]["left_out"]
    assert (dropped["id"], dropped["reason"][:8]) == (long_row, "too long")
    assert "1 of the 7 test rows of north were not answered" in " ".join(report["notes"])

    gates = [{"metric": "own", "source": "north", "each": "sex", "at_least": 1}]
    for score, subgroup in (("1", "(no value)"), ("reference.endswith('II')", "f")):
        (copied / "checks.py").write_text(f"def own(answer, reference): return {score}")
        report = evaluate(
            copied, subgroups=["sex"], json_fields=["a"], metrics={"own": "checks.py:own"}, gates=gates
        )
        assert (report["decision"], report["gates"][0]["subgroup"]) == ("hold", subgroup)
    assert builds(copied, "encode", "train", "predict") == [1, 1, 2]
    tests = [row["subgroups"] for row in copied.jsonl(PREDICTIONS) if row["split"] == "test"]
    assert sorted(values["sex"] for values in tests) == [*"ffffmmmm"]
    logs = "".join(path.read_text() for path in copied.path.glob("results/logs/*"))
    assert "stage of case" not in logs and "tumour with" not in logs

    report = evaluate(copied, max_scored_rows=4, max_generated_rows=3)
    assert [part["rows"]["generated"] for part in (report, *report["tests"].values())] == [3, 3, 2]
    assert len(report["tests"]["north"]["left_out"]) == 7 - 3


@pytest.mark.parametrize("problem_type", ["single_label", "multi_label"])
def test_a_class_that_only_test_rows_have_is_never_learnt_and_counts_as_wrong(
    tmp_path, tiny_llama, problem_type
):
    def row(prompt, *labels):
        return {
            "prompt": prompt,
            "completion": labels[-1] if problem_type == "single_label" else list(labels),
        }

    rows = [row(f"Case {at}: {word}", word) for at in range(30) for word in ("node", "tumour")]
    project = ProjectFolder.create(
        tmp_path, tiny_llama, rows, task="classification", problem_type=problem_type, method="full"
    )
    add_test_source(project, "north", [row("Case 77: node", "node"), row("Case 88: node", "node", "cyst")])
    report = evaluate(project)
    assert project.json("results/tier1/final/training_metadata.json")["classes"] == ["node", "tumour"]
    north = report["tests"]["north"]
    assert (north["tuned"]["accuracy"], north["correct"]["rows"], north["calibration"]["rows"]) == (0.5, 2, 2)


def test_a_test_row_that_the_parent_learnt_is_left_out_and_named(released, tmp_path, tiny_llama):
    start = str(released / "results/tier1/final")
    project = ProjectFolder.create(
        tmp_path, tiny_llama, other_rows(8), start_from=start, max_steps=1, **QUICK
    )
    add_test_source(project, "north", staging_rows())
    north = evaluate(project, max_new_tokens=2)["tests"]["north"]
    learnt = {row["id"] for row in released.jsonl("results/data/train.jsonl")}
    assert {row["id"] for row in north["left_out"]} == learnt
    assert north["rows"]["scored"] == 40 - len(learnt)


def test_production_on_another_base_gives_its_own_answers_on_rows_that_it_never_learnt(
    released, tmp_path, tiny_qwen
):
    old = ProjectFolder(shutil.copytree(released.path, tmp_path / "old"))
    project = ProjectFolder.create(tmp_path / "new", tiny_qwen, other_rows(8), max_steps=1, **QUICK)
    add_test_source(project, "north", staging_rows())
    gates = [{"metric": "rouge_l", "source": "north", "of": "production", "at_least": -0.02}]
    settings = {"label": {"pattern": r"Stage: (\w+)"}, "max_new_tokens": 8, "gates": gates}
    report = evaluate(project, production="../old/results/tier1/final", **settings)

    theirs = {row["id"]: row["tuned"] for row in old.jsonl(PREDICTIONS)}
    rows = [row for row in project.jsonl(PREDICTIONS) if row["split"] == "test" and row["production"]]
    assert {row["id"] for row in rows} == theirs.keys()
    for row in rows:
        given, own = row["production"], theirs[row["id"]]
        assert given == own | {key: pytest.approx(own[key], rel=1e-4) for key in ("confidence", "loss_sum")}
    assert (report["in_production"]["trained_on"], report["decision"]) == (40 - len(theirs), "hold")
    with pytest.raises(SystemExit):
        project.build(Gate)

    shutil.rmtree(old / "results/store")
    assert "may have been trained on these held-out rows" in " ".join(evaluate(project)["notes"])
    assert builds(project, "train", "predict") == [1, 1]

    assert answer(project, "verify")["faults"] == []
    flip_byte(old / "results/tier1/final/adapter_model.safetensors")
    [fault] = answer(project, "verify")["faults"]
    assert fault["path"].endswith("old/results/tier1/final/adapter_model.safetensors")
    with pytest.raises(UserError, match=r"adapter_model\.safetensors was altered"):
        project.build(Evaluate)


def test_production_may_be_of_the_first_release_and_containers_see_what_it_needs(
    copied, tmp_path, monkeypatch
):
    shutil.unpack_archive(FIRST_RELEASE, tmp_path / "old")
    (tmp_path / "old/model/notes.txt").write_text("A stray that has been edited since.")
    (tmp_path / "checks.py").write_text("def own(answer, reference): return 1")
    report = evaluate(copied, production="../old/results/tier1/final", metrics={"own": "../checks.py:own"})
    assert report["in_production"]["rows_known"]
    assert report["production"]["differences"]["accuracy"]["rows"] == report["rows"]["scored"]

    monkeypatch.chdir(copied.path)
    job = copied.job(Evaluate)
    mounts = [
        Path(option.split("destination=")[1].split(",")[0])
        for option in mount_options(job.project.config)[1::2]
    ]
    for path in (*job.inputs().values(), *job.predict.inputs().values()):
        assert any(path.resolve().is_relative_to(mount) for mount in mounts), path

    flip_byte(tmp_path / "old/model/model.safetensors")
    with pytest.raises(UserError, match="is not here as it was trained on"):
        copied.build(Evaluate)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"gates": [{"metric": "loss", "source": "nort", "at_most": 1}]}, "there is no source 'nort'"),
        ({"metrics": {"dose": "checks.py:dose"}}, "there is no file checks.py"),
        ({"production": "../absent"}, "there is no folder ../absent"),
        ({"production": "."}, "is not a tier's final/ folder"),
        ({"production": "./results/tier1/final/"}, "the next training replaces"),
    ],
)
def test_what_would_stop_the_evaluation_stops_the_run_before_training(project, settings, complaint):
    with pytest.raises(UserError, match=complaint):
        evaluate(project, **settings)
    assert not (project / "results").exists()
