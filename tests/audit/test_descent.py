"""A model that was made from another keeps every promise, for the other's rows too."""

import contextlib
import io
import shutil

import pytest
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import audited
from support.audited import FINAL, answer, builds, command, flip_byte
from support.project import QUICK_TIER, ProjectFolder, staging_rows
from tiertune.audit.sealed import contents
from tiertune.chain.plan import Plan
from tiertune.errors import UserError
from tiertune.files import sha256_file
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.models import FetchModel
from tiertune.jobs.training import Publish, Train

CHILD = "results/child/final"
WEIGHTS = "adapter_model.safetensors"
QUICK = {"num_epochs": 1, "threads": 1, "learning_rate": 0.01, "sources": ["notes"]}
NOTES = [{"prompt": f"Which organ is in note {number}?", "completion": "The liver"} for number in range(9)]
PARENTS_ROW, CHILDS_ROW = "stage of case 3?", "organ is in note 3?"


@pytest.fixture(scope="module")
def family(tmp_path_factory, tiny_llama):
    """tier1 trains on `cases`, and `child` goes on with `notes`."""
    path = tmp_path_factory.mktemp("family") / "project"
    project = ProjectFolder.create(
        path, "model", staging_rows(12), method="lora", num_epochs=1, sources=["cases"]
    )
    shutil.copytree(tiny_llama, project / "model")
    project.write_rows(NOTES, "notes.jsonl")
    with project.config() as config:
        config["data"]["sources"]["cases"]["split"] = "train"
        config["data"]["sources"]["notes"] = {"path": "notes.jsonl", "split": "train"}
    project.set_tier("child", start_from="tier1", **QUICK)
    assert {"train.tier1", "train.child"} <= audited.jobs_run(project.snakemake("--dry-run", CHILD))
    project.build(Publish, "child")
    return project


@pytest.fixture
def own(family, tmp_path):
    return audited.copy(family, tmp_path / "project")


@pytest.fixture
def rebuilding_child(monkeypatch):
    def build(targets, *, folder, **_):
        ProjectFolder(folder).build(Publish, targets[0].parts[1])

    monkeypatch.setattr("tiertune.cli.audit.snakemake", build)


def set_child(project, **settings):
    with project.config() as config:
        config["tiers"]["child"] = QUICK | settings


def fate(project, query, model=CHILD):
    records = answer(project, "trace", query)["records"]
    [found] = {
        (use["fate"], use["reason"]) for row in records for use in row["uses"] if use["model"] == model
    }
    return found


def faults(project, path=CHILD):
    return [fault["path"] for fault in answer(project, "verify", path)["faults"]]


def is_reproduced(project):
    status, output = command(project, "reproduce", CHILD)
    assert status == 0, output
    return output


def test_the_child_is_one_adapter_on_the_original_base_and_says_where_it_started(family):
    assert family.json(f"{CHILD}/adapter_config.json") == family.json(f"{FINAL}/adapter_config.json")
    metadata, card = (
        family.json(f"{CHILD}/training_metadata.json"),
        (family / CHILD / "README.md").read_text(),
    )
    assert metadata["started_from"] == {"name": "tier1", "kind": "adapter", "has_records": True}
    assert (metadata["sources"], metadata["train_samples"]) == (["notes"], len(NOTES))
    assert "adapter of `tier1`" in card and "| notes |" in card and "| cases |" not in card


def test_verify_reaches_the_parents_files_and_takes_no_parent_for_the_child(own):
    assert faults(own) == []
    parent = next((own / "results/store/train").glob("*/provenance.json")).parents[1]
    for build in parent.glob("?" * 20):
        flip_byte(build / "trained_ids.txt")
    assert len(faults(own)) == 2

    swapped = shutil.copytree(own / FINAL, own.path.parent / "swapped")
    shutil.copytree(own / CHILD / "provenance", swapped / "provenance", dirs_exist_ok=True)
    reseal(swapped)
    assert WEIGHTS in faults(swapped, ".")


def reseal(folder):
    names = [name for name in contents(folder) if name != "SHA256SUMS"]
    (folder / "SHA256SUMS").write_text("".join(f"{sha256_file(folder / name)}  {name}\n" for name in names))


def test_trace_follows_a_row_through_the_parent_and_not_the_other_way(family):
    assert fate(family, PARENTS_ROW) == ("trained", "through tier1")
    assert fate(family, CHILDS_ROW) == ("trained", None)
    assert fate(family, CHILDS_ROW, FINAL) == ("other_source", None)


def test_reproduce_trains_the_parent_too(family, rebuilding_child):
    assert "Reproduced" in is_reproduced(family)


def test_only_new_weights_of_the_parent_retrain_the_child(own):
    trained = builds(own, "train")
    own.set_tier("child", start_from="results/tier1/final", lora_r=QUICK_TIER["lora_r"])
    (own / "model").rename(own / "moved")
    own.set_tier(model="moved", save_steps=7)
    own.build(Publish, "child")
    assert builds(own, "train") == trained

    own.set_tier(learning_rate=0.02)
    own.build(Publish, "child")
    assert len(builds(own, "train")) == 4
    command(own, "store", "--free")
    assert len(builds(own, "train")) == 2 and faults(own) == []


@pytest.mark.parametrize(
    ("parent", "child"),
    [({"method": "full"}, {"start_from": "tier1"}), ({}, {"start_from": "tier1", "method": "full"})],
    ids=["full parent", "full child"],
)
def test_a_whole_model_of_the_parent_is_the_childs_base(own, rebuilding_child, parent, child):
    own.set_tier(**parent)
    set_child(own, **child)
    own.build(Publish, "child")
    assert own.json(f"{CHILD}/training_metadata.json")["started_from"]["kind"] == "model"
    assert faults(own) == [] and fate(own, PARENTS_ROW) == ("trained", "through tier1")
    is_reproduced(own)


def test_a_base_that_only_moves_retrains_nothing_and_still_answers_and_verifies(own, monkeypatch):
    own.set_tier(method="full")
    own.build(Publish, "child")
    with own.config() as config:
        config["project"] = "renamed"
    own.build(Publish, "child")
    command(own, "store", "--free")
    trained = builds(own, "train")
    monkeypatch.setattr("sys.stdin", io.StringIO("Which organ?\n"))
    assert command(own, "chat", "--tier", "child", "--max-new-tokens", "1")[0] == 0

    shutil.copytree(own / FINAL, own / "bare", ignore=shutil.ignore_patterns("provenance", "SHA256SUMS"))
    set_child(own, model="bare")
    own.build(Publish, "child")
    assert builds(own, "train") == trained and faults(own) == []


def test_only_a_build_trains_the_parent(own):
    own.set_tier(method="full")
    assert "train.tier1" not in own.snakemake("--dry-run", "fetch").stdout
    assert "is built. Ask again" in command(own, "doctor", "--tier", "child")[1]
    assert command(own, "show-tokens", "--tier", "child")[0] == 1
    assert len(builds(own, "train")) == 2


def test_added_tokens_go_on_in_a_child_and_teach_a_student_that_had_rows_for_them(own):
    """Only the parent's rows use the token. The student's embeddings are padded beyond it."""
    tokenizer = AutoTokenizer.from_pretrained(own / "model")
    tokenizer.add_tokens(["Stage: I"])
    student = AutoModelForCausalLM.from_pretrained(own / "model")
    student.resize_token_embeddings(len(tokenizer) + 7, mean_resizing=False)
    student.save_pretrained(own / "padded")
    for base in ("model", "padded"):
        tokenizer.save_pretrained(own / base)
    own.set_tier("child", learning_rate=0.0)
    own.set_tier("student", **QUICK, model="padded", method="lora", objective="distill", teacher="tier1")
    for tier in ("child", "student"):
        own.build(Publish, tier)
    child, parent = (load_file(own / folder / WEIGHTS) for folder in (CHILD, FINAL))
    assert any("trainable_tokens" in key for key in parent)
    assert child.keys() == parent.keys() and all((child[key] == parent[key]).all() for key in parent)


def test_the_teacher_is_in_the_students_chain(own, rebuilding_child):
    shutil.copytree(own / "model", own / "small")
    set_child(own, model="small", method="lora", objective="distill", teacher="tier1")
    own.build(Publish, "child")
    assert {"score.child", "train.tier1"} <= {path.stem for path in (own / CHILD / "provenance").iterdir()}
    assert "taught by `tier1`" in (own / CHILD / "README.md").read_text()
    assert fate(own, PARENTS_ROW) == ("trained", "through tier1")
    is_reproduced(own)
    # The two bases have the same bytes, and each is checked in its own place.
    for base in ("model", "small"):
        flip_byte(own / base / "tokenizer.json")
    assert sorted(faults(own)) == ["model/tokenizer.json", "small/tokenizer.json"]


def test_last_weeks_model_brings_its_records_though_its_rows_have_gone(own, rebuilding_child):
    shutil.copytree(own / FINAL, own / "last-week")
    shutil.rmtree(own / "results/tier1")
    (own / "cases.jsonl").unlink()
    with own.config() as config:
        del config["tiers"]["tier1"], config["data"]["sources"]["cases"]
    set_child(own, start_from="last-week")
    own.build(Publish, "child")
    command(own, "store", "--free")

    report = answer(own, "verify", CHILD)
    assert report["ok"] and [entry["path"] for entry in report["unchecked"]] == ["cases.jsonl"]
    assert fate(own, PARENTS_ROW) == ("trained", "through last-week")
    assert "not built again: last-week" in is_reproduced(own)

    [record] = (own / CHILD / "provenance").glob("train.tier1@*.json")
    assert record.read_bytes() == (own / "last-week/provenance/train.tier1.json").read_bytes()
    delivered = shutil.copytree(own / CHILD, own.path.parent / "delivered")
    (delivered / "provenance" / record.name).unlink()
    reseal(delivered)
    assert f"provenance/{record.name}" in faults(delivered, ".")
    flip_byte(own / "last-week" / WEIGHTS)
    assert faults(own) == [f"last-week/{WEIGHTS}"]


def test_trace_searches_the_parents_project_and_gives_no_all_clear_without_it(own, tmp_path):
    other = ProjectFolder.create(tmp_path / "other", "unused", NOTES)
    with other.config() as config:
        config["tiers"] = {"child": QUICK | {"sources": None, "start_from": f"../project/{FINAL}"}}
    other.build(Publish, "child")
    assert fate(other, PARENTS_ROW) == ("trained", f"through ../project/{FINAL}")

    shutil.rmtree(own / "results/store")
    assert f"not searched: the rows of ../project/{FINAL}" in command(other, "trace", PARENTS_ROW)[1]
    assert fate(other, other.jsonl("results/data/eval.jsonl")[0]["id"])[0] == "unknown"


@pytest.mark.parametrize(("new_rows", "passes"), [(0, False), (3, True)])
def test_rows_that_last_weeks_model_trained_on_pass_no_gate_as_held_out(own, new_rows, passes):
    shutil.copytree(own / FINAL, own / "last-week")
    own.write_rows(staging_rows(12 + new_rows), "cases.jsonl")
    with own.config() as config:
        config["data"]["sources"]["cases"]["split"] = "eval"
        config["evaluation"] = {"max_new_tokens": 4, "gates": [{"metric": "loss", "at_most": 100}]}
        del config["tiers"]["tier1"]
    set_child(own, start_from="last-week", sources=None)
    own.build(Evaluate, "child")

    report = own.json("results/child/eval/report.json")
    assert (report["rows"]["inherited"], report["rows"]["scored"]) == (12, new_rows)
    assert len(own.jsonl("results/child/eval/predictions.jsonl")) == new_rows
    assert "leave out 12 of the held-out rows" in report["notes"][0]
    assert not any("sample" in note for note in report["notes"])
    assert report["gates"][0]["passed"] == passes


def test_an_adapter_without_records_is_said_to_have_none(own):
    shutil.copytree(
        own / FINAL, own / "bare", ignore=lambda _, names: [n for n in names if "adapter" not in n]
    )
    set_child(own, start_from="bare", method="lora")
    own.build(Publish, "child")
    assert "No record of that data" in (own / CHILD / "README.md").read_text()
    assert fate(own, PARENTS_ROW)[0] == "unknown"

    set_child(own, start_from="bare", method="lora", sources=None)
    own.write_rows([{"prompt": "Which node?", "completion": "The hilar one"}], "held.jsonl")
    with own.config() as config:
        config["data"]["sources"]["held"] = {"path": "held.jsonl", "split": "eval"}
        config["evaluation"] = {"max_new_tokens": 4}
    own.build(Evaluate, "child")
    assert own.json("results/child/eval/report.json")["notes"][0].startswith("bare may have been trained on")


@pytest.mark.parametrize(
    ("altered", "named"),
    [
        (f"last-week/{WEIGHTS}", f"{WEIGHTS} was altered"),
        ("last-week/provenance/curate.all.json", "curate.all.json was altered"),
        ("model/model.safetensors", "was trained on another base"),
    ],
)
def test_a_folder_that_is_not_as_recorded_is_refused_when_the_run_is_planned(own, altered, named):
    shutil.copytree(own / FINAL, own / "last-week")
    set_child(own, start_from="last-week")
    flip_byte(own / altered)
    with contextlib.chdir(own.path), pytest.raises(UserError, match=named):
        Plan().reason(own.job(FetchModel, "child"))


def test_an_adapter_is_not_trained_on_other_classes(own):
    own.write_rows(
        [row | {"completion": "ABCD"[number % 4]} for number, row in enumerate(NOTES)], "notes.jsonl"
    )
    own.set_tier(task="classification")
    with pytest.raises(UserError, match="has the classes"):
        own.build(Train, "child")


def test_a_corpus_that_another_tier_shaped_is_reproduced(own, rebuilding_child):
    own.write_rows([{"text": row["prompt"], "labels": ["liver", "lung"]} for row in NOTES], "notes.jsonl")
    set_child(own, model="model", sources=["cases"])
    own.set_tier(task="classification", problem_type="multi_label", sources=["notes"])
    own.build(Publish, "child")
    is_reproduced(own)
