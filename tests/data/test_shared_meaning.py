"""The shared cases and data whose rows have more to them than a question and an answer."""

import json

import pytest
import yaml

from support.corpora import build
from support.project import CHECKOUT


@pytest.fixture
def case(corpora, shared_cases):
    return lambda name, **options: corpora.of((shared_cases / name).read_bytes(), name, **options)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("choices.csv", [("Which of these is a metal?\n\nA. Wool\nB. Tin\nC. Oak\nD. Clay", "B. Tin")]),
        (
            "choices.jsonl",
            [
                ("Which of these floats on water?\n\nA. Granite\nB. Cork", "B. Cork"),
                ("Which of these is a fruit?\n\nA. Leek\nB. Plum", "B. Plum"),
                ("Does the ferry run on Friday?\n\nThe ferry runs on Mondays only.", "No"),
            ],
        ),
        (
            "text_target.jsonl",
            [("The pump was replaced on Tuesday after it leaked twice.", "Pump replaced.")],
        ),
        ("value_parts.jsonl", [("Name a root vegetable.", "Parsnip.")]),
        ("tool_roles.jsonl", [("Tide at Arden?", "", "2 m", "Two metres.")]),
    ],
)
def test_the_whole_row_reaches_the_corpus(case, name, texts):
    built = case(name)
    assert (built.texts, "unused" in built.warnings) == (texts, False)


def test_a_call_given_as_a_role_is_intact(case):
    [row] = case("tool_roles.jsonl").kept
    assert row["messages"][1]["tool_calls"][0]["function"] == {"name": "tide", "arguments": {"port": "Arden"}}
    assert row["tools"][0]["function"]["name"] == "tide"


def test_thumbs_down_rows_are_not_malformed(case):
    built = case("thumbs_down.jsonl", max_rejected_fraction=0)
    assert [texts[-1] for texts in built.texts] == ["Eight."]
    assert built.rejections == [(2, "marked bad"), (3, "marked bad")]


def test_each_flagged_turn_has_no_weight_and_each_last_answer_has(case):
    weights = [
        [turn.get("weight", 1) for turn in row["messages"][1::2]] for row in case("turn_flags.jsonl").kept
    ]
    assert weights == [[0, 1]] * 5


@pytest.mark.parametrize(
    ("name", "turns", "chosen", "rejected"),
    [
        ("preference.jsonl", 4, "July.", "December."),
        ("chosen_turns.jsonl", 2, "January.", "July."),
        ("pair_only.jsonl", 2, "January.", "July."),
    ],
)
def test_a_pair_ends_in_its_chosen_answer(case, name, turns, chosen, rejected):
    [row] = case(name).kept
    assert (len(row["messages"]), row["messages"][-1]["content"]) == (turns, chosen)
    assert row["rejected"] == {"role": "assistant", "content": rejected}


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("picture.jsonl", ["door.jpg", "goat.png"]),
        ("multi_label.jsonl", ["`label` is a list", "multi_label"]),
        ("no_header.csv", ["header", "columns"]),
    ],
)
@pytest.mark.parametrize("limit", [0.05, 1])
def test_what_cannot_be_trained_on_is_refused_by_name(case, refused, name, causes, limit):
    message = refused(case, name, max_rejected_fraction=limit)
    assert [cause for cause in causes if cause not in message] == []
    assert "{Wh" not in message


def test_a_json_answer_is_valid_and_holds_the_cell(case):
    built = case("json_answer.csv", source={"prompt": "{note}", "response": '{"histology": "{histology}"}'})
    assert [json.loads(texts[-1])["histology"] for texts in built.texts] == [
        'ductal, "NOS"',
        "lobular\\mixed",
    ]


@pytest.mark.parametrize("action", ["redact", "drop"])
def test_nothing_of_a_nested_letter_is_left(corpora, shared_cases, action):
    rows = (shared_cases / "nested_identifiers.jsonl").read_bytes() + b'{"text": "Plain."}\n'
    project = corpora.project({"rows.jsonl": rows}, identifiers=action)
    assert len(build(project).kept) == (4 if action == "redact" else 1)
    stored = b"".join(path.read_bytes() for path in (project / "results").rglob("*") if path.is_file())
    letter = [*(f"700000{n}" for n in range(1, 5)), "03/14/1961", "Testa", "Exampleton", "555-0101"]
    assert [part for part in letter if part.encode() in stored] == []


def test_nested_letters_are_counted(case):
    counts = case("nested_identifiers.jsonl").summary["sources"]["rows"]["identifiers"]
    assert counts == dict.fromkeys(("date_of_birth", "name", "phone", "record_number"), 3)


def test_medqa_keeps_every_option_and_sentence(corpora, shared_data):
    data = (shared_data / "mediq_dev.jsonl").read_bytes()
    for line, (prompt, answer) in zip(data.splitlines(), corpora.of(data).texts, strict=True):
        row = json.loads(line)
        options = "\n".join(f"{letter}. {text}" for letter, text in row["options"].items())
        assert prompt.endswith(f"{row['question']}\n\n{options}")
        assert all(sentence in prompt for sentence in row["context"])
        assert answer == row["answer"]


def test_real_pairs_train_on_the_chosen_answer_and_not_on_the_output(corpora, shared_data):
    data = (shared_data / "instruction_preferences.json").read_bytes()
    built = corpora.of(data, "rows.json", remove_near_duplicates=False)
    assert [texts[-1] for texts in built.texts] == [row["chosen"] for row in json.loads(data)]
    assert sum("rejected" not in row for row in built.kept) == 6


def test_the_pubmedqa_recipe_lists_every_column_that_it_leaves_out(corpora, shared_data):
    sources = yaml.safe_load((CHECKOUT / "recipes/pubmedqa.yaml").read_bytes())["data"]["sources"]
    names = ("pubmedqa_labeled.json", "pubmedqa_test_labels.json")
    built = corpora.build({f"data/{name}": (shared_data / name).read_bytes() for name in names}, sources)
    assert (built.summary["read"], built.summary["sources"]["pubmedqa"]["unused_columns"]) == (1000, {})
