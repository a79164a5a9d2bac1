"""`tiertune predict` and `tiertune.load`, against the evaluation and against plain transformers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tiertune
from support.audited import flip_byte
from support.project import ProjectFolder
from tiertune.chain.locks import lock
from tiertune.errors import UserError
from tiertune.files import sha256_file
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.training import Publish
from tiertune.serving.predictor import Predictor

FINAL = "results/tier1/final"


def evaluated(project, tier="tier1", source="cases"):
    """What the evaluation gave for the held-out lines of a source's file."""
    lines = {row["id"]: row["line"] for row in project.jsonl(project.build(Curate, "all") / "origins.jsonl")}
    pairs = project.jsonl(f"results/{tier}/eval/predictions.jsonl")
    return {lines[pair["id"]]: pair["tuned"] for pair in pairs if pair["source"] == source}


def assert_alike(lines, expected, key="answer"):
    assert [line["answer"] for line in lines] == [each[key] for each in expected] != []
    confidences = [each["confidence"] for each in expected]
    assert [line["confidence"] for line in lines] == pytest.approx(confidences, rel=1e-3)


@pytest.mark.parametrize(("kind", "key"), [("chatting", "answer"), ("cascade", "label")])
def test_answers_are_the_evaluation_s_in_any_order_and_batch(kind, key, request, predict):
    project = request.getfixturevalue(kind)
    lines, expected = predict(project, "cases.jsonl"), evaluated(project)
    assert [line["line"] for line in lines] == list(range(1, len(project.jsonl("cases.jsonl")) + 1))
    confidences = [line["confidence"] for line in lines]
    assert max(confidences) > 1.05 * min(confidences), "rows that were mixed up would not show"
    assert_alike([lines[number - 1] for number in expected], list(expected.values()), key)

    project.write_rows([{"note": row["note"]} for row in project.jsonl("cases.jsonl")[19::-1]], "new.jsonl")
    for size in ("1", "7"):
        assert_alike(predict(project, "new.jsonl", "--batch-size", size), lines[19::-1])


def test_a_label_is_read_or_chosen_as_in_the_evaluation(chatting, predict):
    lines, expected = predict(chatting, "cases.jsonl"), evaluated(chatting)
    assert [lines[number - 1]["label"] for number in expected] == [
        each["label"] for each in expected.values()
    ]
    with chatting.config() as config:
        config["evaluation"]["label"] |= {"choices": ["I", "II", "III", "IV"], "prefix": "Stage: "}
    chatting.build(Evaluate)
    lines, expected = predict(chatting, "cases.jsonl"), evaluated(chatting)
    assert_alike([lines[number - 1] for number in expected], list(expected.values()), "label")


def test_a_classifier_s_answers_are_those_of_plain_transformers(cascade, predict):
    final = cascade / "results/tier2/final"
    model, tokenizer = (
        kind.from_pretrained(final) for kind in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    expected = []
    for row in cascade.jsonl("test.jsonl"):
        best = model(torch.tensor([tokenizer.encode(row["note"])])).logits[0].softmax(0).max(0)
        expected.append(
            {"answer": model.config.id2label[best.indices.item()], "confidence": best.values.item()}
        )
    assert_alike(predict(cascade, "test.jsonl", "--tier", "2"), expected)


def test_every_row_is_accounted_for_and_the_record_names_the_model(chatting, predict):
    notes = ["case 1 is II", "tumour " * 300, "MRN: 12345678", "MRN: [RECORD_NUMBER]"]
    (chatting / "new.csv").write_text("id,note\n" + "".join(f"1,{note}\n" for note in notes) + "2,a,b\n")
    lines = predict(chatting, "new.csv", "--max-new-tokens", "2", "--batch-size", "1")
    assert [line["line"] for line in lines] == [2, 3, 4, 5, 6]
    assert lines[0]["warning"] == "the answer was cut off at 2 tokens"
    assert lines[1]["answer"] is None and lines[1]["error"].endswith("and max_seq_length is 256")
    assert lines[2] | {"line": 5} == lines[3]
    assert lines[4]["error"].startswith("more cells than columns")

    record = chatting.json("answers.jsonl.json")
    assert [record["rows"][key] for key in ("read", "answered", "failed")] == [5, 3, 2]
    assert (record["models"][0]["path"], record["input"]["sources"]) == (FINAL, ["cases"])
    assert record["answers"]["sha256"] == sha256_file(chatting / "answers.jsonl")


def test_a_row_that_loses_its_end_says_so(cascade, predict):
    cascade.set_tier(overlong="cut")
    cascade.build(Publish)
    cascade.write_rows([{"note": "case 3 is IV" + " node" * 40}, {"note": "case 3"}], "new.jsonl")
    long, short = predict(cascade, "new.jsonl")
    assert (
        long["answer"] and long["warning"].startswith("only the first 24 of its") and "warning" not in short
    )


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that a model is given. The third ever is interrupted."""
    sizes, answer = [], Predictor._answer

    def counted(self, prompts):
        sizes.append(len(prompts))
        if len(sizes) == 3:
            raise InterruptedError
        return answer(self, prompts)

    monkeypatch.setattr(Predictor, "_answer", counted)
    return sizes


@pytest.mark.parametrize(("change", "asked_again"), [(None, 40), ("file", 60), ("model", 60)])
def test_a_stopped_run_goes_on_but_only_with_its_own_answers(cascade, predict, batches, change, asked_again):
    with pytest.raises(InterruptedError):
        predict(cascade, "test.jsonl", "--batch-size", "10")
    assert not (cascade / "answers.jsonl").exists()
    [journal] = cascade.path.glob(".answers.jsonl.work/*.jsonl")
    journal.write_bytes(journal.read_bytes() + b'[[0, {"answer": "torn')
    if change == "file":
        cascade.write_rows(cascade.jsonl("test.jsonl")[::-1], "test.jsonl")
    if change == "model":
        cascade.set_tier(max_steps=2)
        cascade.build(Publish)

    resumed = predict(cascade, "test.jsonl")
    assert batches[3:] == [asked_again]
    assert not journal.parent.exists()
    assert_alike(resumed, predict(cascade, "test.jsonl"))


def test_it_refuses_to_harm_a_file_or_to_answer_with_altered_weights(cascade, predict):
    with (
        lock(cascade / ".answers.jsonl.work/lock", wait=False),
        pytest.raises(UserError, match="Another run"),
    ):
        predict(cascade, "test.jsonl")
    shutil.copyfile(cascade / "test.jsonl", cascade / "answers.jsonl")
    with pytest.raises(UserError, match="would replace the input"):
        predict(cascade, "answers.jsonl")
    flip_byte(cascade / FINAL / "adapter_model.safetensors")
    with pytest.raises(UserError, match="is not as it was published"):
        predict(cascade, "test.jsonl")


@pytest.mark.parametrize("kind", ["chatting", "cascade"])
def test_load_needs_only_the_folder_and_answers_as_predict_does(kind, request, predict, tmp_path):
    project = request.getfixturevalue(kind)
    project.write_rows(rows := project.jsonl("cases.jsonl")[:8], "new.jsonl")
    expected = [line["answer"] for line in predict(project, "new.jsonl")]
    model = tiertune.load(shutil.move(project / FINAL, tmp_path / "copy"))
    texts = [f"What is the stage of {row['note']}?" if kind == "chatting" else row["note"] for row in rows]
    assert model.predict(rows) == model.predict(texts) == expected
    assert model.predict([[{"role": "user", "content": texts[0]}]]) == expected[:1]
    with pytest.raises(UserError, match=r"prompts\[1\] cannot be answered: too long"):
        model.predict(["case", "node " * 300])
    with pytest.raises(TypeError, match="list of prompts"):
        model.predict("case")


def test_load_takes_the_first_release_s_model_and_only_its_own_base(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/project-0.1.0.tar.xz", tmp_path / "old")
    (tmp_path / "old/config.yaml").unlink()
    [in_place] = tiertune.load(tmp_path / "old" / FINAL, max_new_tokens=5).predict(["What is the stage?"])
    copy, base = shutil.move(tmp_path / "old" / FINAL, tmp_path / "copy"), tmp_path / "old/model"
    assert (
        tiertune.load(copy, base=base, max_new_tokens=5).predict(["What is the stage?"]) == [in_place] != [""]
    )
    flip_byte(base / "model.safetensors")
    with pytest.raises(UserError, match="needs its base model, model, which is gone or has changed"):
        tiertune.load(copy, base=base)


def test_a_seq2seq_model_answers_as_in_its_evaluation(tmp_path, tiny_mt5, predict):
    project = ProjectFolder.create(tmp_path, tiny_mt5, task="seq2seq", method="lora", max_steps=2)
    with project.config() as config:
        config["evaluation"] = {"max_new_tokens": 4, "num_beams": 2}
    project.build(Evaluate)
    lines, expected = predict(project, "cases.jsonl"), evaluated(project)
    assert_alike([lines[number - 1] for number in expected], list(expected.values()))


def test_importing_the_package_loads_no_library():
    program = "import sys, tiertune; sys.exit(bool({'torch', 'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
