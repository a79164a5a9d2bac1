"""What a row says about its own answers: a turn's weight, and a class's spelling."""

import logging

import pytest

from support.chat_families import FAMILIES, assistant, call, encode, family_prompts, trained_texts, user
from support.project import ProjectFolder
from tiertune.config.tokens import Tokens
from tiertune.errors import UserError
from tiertune.examples import Encoding, Examples
from tiertune.files import read_jsonl
from tiertune.jobs.tokens import Encode
from tiertune.objectives import objective_for
from tiertune.records import Record
from tiertune.tokens.viewing import Viewer


def corrected(**fields):
    return [user("Q1"), assistant("Ninety", **fields), user("Not Ninety"), assistant("Ten")]


def weighted_text(prompts, examples, weight):
    return "".join(prompts.tokenizer.decode(one.input_ids[one.weights == weight]) for one in examples)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("train_on", ["responses", "all"])
def test_a_turn_of_weight_zero_is_read_and_never_trained(family, train_on):
    prompts = family_prompts(family, train_on=train_on)
    examples = encode(prompts, corrected(weight=0.0, reasoning="R1"))
    trained = "".join(trained_texts(prompts, examples))
    assert "R1" not in trained
    assert "Ten" in trained
    assert trained.count("Ninety") == trained.count("Not Ninety") == (train_on == "all")
    assert (
        examples[-1].input_ids.tolist() == encode(prompts, corrected(reasoning="R1"))[-1].input_ids.tolist()
    )


def test_an_untrained_turn_includes_its_calls_and_its_end():
    prompts = family_prompts("qwen2.5", train_on="all")
    chat = [user("Q1"), assistant("", tool_calls=[call("wrong")], weight=0.0), user("Q2"), assistant("A2")]
    untrained = weighted_text(prompts, encode(prompts, chat), 0)
    assert untrained.endswith('{"name": "wrong", "arguments": {}}\n</tool_call><|im_end|>')
    assert "Q" not in untrained


@pytest.mark.parametrize("train_on", ["responses", "all"])
def test_a_turns_weight_multiplies_those_of_its_parts(train_on):
    prompts = family_prompts("chatml", train_on=train_on, loss_weights={"reasoning": 0.5})
    examples = encode(prompts, corrected(weight=0.5, reasoning="R1"))
    assert weighted_text(prompts, examples, 0.25) == "<think>\nR1\n</think>"
    assert weighted_text(prompts, examples, 0.5) == "\n\nNinety<|im_end|>"


def built(tmp_path, model, file, **tier):
    project = ProjectFolder.create(tmp_path, model, list(read_jsonl(file)), **tier)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    return project, project.build(Encode)


def test_the_shared_turn_flags_case(tmp_path, shared_cases, tiny_llama):
    project, build = built(tmp_path, tiny_llama, shared_cases / "turn_flags.jsonl")
    viewer, rows = Viewer(build), project.jsonl("results/data/train.jsonl")
    trained = [[part.text for part in viewer.segments(one) if part.trained] for one in viewer.examples]
    assert len(rows) > 1
    assert trained == [[row["messages"][-1]["content"] + "<|im_end|>"] for row in rows]


def test_the_shared_scores_case(tmp_path, shared_cases, tiny_llama):
    project, build = built(tmp_path, tiny_llama, shared_cases / "scores.jsonl", task="classification")
    assert Encoding.read(build / "encoding.json").classes == ["0.5", "1", "2.25"]
    scores = [float(row["messages"][-1]["content"]) for row in project.jsonl("results/data/train.jsonl")]
    assert [(0.5, 1, 2.25)[example.labels[0]] for example in Examples(build / "train")] == scores
    warnings = [line for line in (project / "results/logs/encode.tier1.log").open() if "WARNING" in line]
    assert any("set `problem_type: regression`" in line for line in warnings)


def classes(*answers):
    return objective_for(Tokens(task="classification")).find_classes(
        Record("row", "cases", [user("Q"), assistant(answer)]) for answer in answers
    )


def test_only_equal_decimals_are_one_class_and_whole_numbers_are_no_scores(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tiertune"), "propagate", True)
    assert classes("007", "7", "10", "100", "1.0") == ["007", "1.0", "10", "100", "7"]
    assert not caplog.records
    assert classes("v1.0", "v1", "10.0", "10", "0.50", "0.5") == ["0.5", "10", "v1", "v1.0"]
    assert set(caplog.messages) == {"Equal numbers are one class: 0.5 and 0.50; 10 and 10.0."}


def test_many_scores_and_lists_of_labels_are_refused_by_name():
    with pytest.raises(UserError, match="set `problem_type: regression`"):
        classes(*(str(number / 7) for number in range(30)))
    with pytest.raises(UserError, match="a list of labels"):
        classes("torn", '["torn", "wet"]')
    assert classes("[unclear]", "torn") == ["[unclear]", "torn"]
