"""What changes a row's meaning is understood, or the row is refused with the cause."""

import json

import pytest

from support.corpora import parquet, prose, qa, table


def user(text, **more):
    return {"role": "user", "content": text, **more}


def answer(text, **more):
    return {"role": "assistant", "content": text, **more}


def messages_of(corpora, rows, **options):
    """Rows that differ in a word or two are all kept."""
    built = corpora.of(rows, **options, remove_near_duplicates=False)
    assert built.rejections == []
    return [row["messages"] for row in built.kept]


LETTERED = "A. Leek\nB. Plum"
CHOICES = {
    "object and letter": ({"options": {"A": "Leek", "B": "Plum"}, "answer": "(b)"}, LETTERED, "B. Plum"),
    "list and index": ({"choices": ["Leek", "Plum"], "answer": 0}, LETTERED, "A. Leek"),
    "text as typed": ({"choices": ["Leek", "Plum"], "answer": "Plum"}, LETTERED, "Plum"),
    "several": ({"choices": ["Leek", "Plum"], "answer": ["A", "B"]}, LETTERED, LETTERED),
    "columns": ({"A": "Leek", "B": "Plum", "C": "", "answer": "B"}, LETTERED, "B. Plum"),
    "prefixed columns": ({"opa": "Leek", "opb": "Plum", "cop": 0}, LETTERED, "A. Leek"),
    "numbered": ({"option1": "Leek", "option2": "Plum", "answer": "1"}, "1. Leek\n2. Plum", "1. Leek"),
    "parallel lists": (
        {"choices": {"text": ["Leek", "Plum"], "label": ["A", "B"]}, "answerKey": "B"},
        LETTERED,
        "B. Plum",
    ),
    "keyed items": (
        {"options": [{"key": "A", "value": "Leek"}, {"key": "B", "value": "Plum"}], "answer_idx": "A"},
        LETTERED,
        "A. Leek",
    ),
    "JSON in a cell": ({"choices": '["Leek", "Plum"]', "answer": "0"}, LETTERED, "A. Leek"),
    "Python in a cell": ({"choices": "['Leek', 'Plum']", "label": "0"}, LETTERED, "A. Leek"),
    "lettered already": ({"options": ["A)21", "B)22"], "correct": "B"}, "A)21\nB)22", "B)22"),
    "one text": ({"options": "a) Leek b) Plum", "answer": "b"}, "a) Leek b) Plum", "b"),
    "index among digits": ({"choices": ["1", "0"], "answer": 0}, "A. 1\nB. 0", "A. 1"),
    "passage": ({"passage": "P", "answer": "No"}, "P", "No"),
    "text as passage": ({"text": "P", "answer": "No"}, "P", "No"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_options_and_passages_reach_the_prompt_and_a_pointer_names_its_option(corpora, name):
    fields, shown, expected = CHOICES[name]
    built = corpora.of([{"question": "Q", **fields}])
    assert (built.texts, built.warnings.count("unused")) == ([(f"Q\n\n{shown}", expected)], 0)


@pytest.mark.parametrize(
    ("options", "given", "expected"),
    [
        (["Leek", "Plum"], [1, 0], ["B. Plum", "A. Leek"]),
        (["Leek", "Plum"], [1, 2], ["A. Leek", "B. Plum"]),
        (["2", "1", "70"], ["1", "70"], ["1", "70"]),
        (["2", "1", "70"], ["2", "0"], ["C. 70", "A. 2"]),
        (["B", "AB", "O"], ["B", "AB"], ["B", "AB"]),
        (["B", "AB", "O"], ["B", "C"], ["B. AB", "C. O"]),
    ],
)
def test_the_whole_source_tells_how_its_answers_point(corpora, options, given, expected):
    built = corpora.of([qa(prose(n, 9), each, choices=options) for n, each in enumerate(given)])
    assert [texts[-1] for texts in built.texts] == expected
    assert "count the options" not in built.warnings


def test_an_index_is_doubted_or_rejected_where_it_proves_nothing(corpora):
    built = corpora.of(
        [qa(prose(n, 9), each, choices=["x", "y", "z"]) for n, each in enumerate([1, -1, "F"])]
    )
    assert built.rejections == [(2, "answer is no option"), (3, "answer is no option")]
    assert "count the options from 0" in built.warnings


@pytest.mark.parametrize(
    "fields",
    [{"options": {"temperature": 0.5}}, {"a": 1, "b": 2}, {"article": "17"}, {"image": "CT scan"}],
    ids=str,
)
def test_a_column_that_only_has_such_a_name_changes_nothing(corpora, fields):
    built = corpora.of([qa("Q", 3, **fields)])
    assert built.texts == [("Q", "3")]
    assert list(built.summary["sources"]["rows"]["unused_columns"]) == list(fields)


def test_a_benchmark_finds_its_question_under_other_options(corpora):
    question = prose(1, 8)
    files = {
        "rows.jsonl": [
            qa(question, "A", choices=["x", "y"]),
            qa("Why?", "A", choices=["v", "w"]),
            qa("Q", "A"),
        ],
        "exam.jsonl": [qa(question, 0, choices=[prose(2), prose(3)]), qa("Why?", 0, choices=["v", "w"])],
    }
    built = corpora.build(
        files, {"rows": {"path": "rows.jsonl"}}, benchmarks={"exam": {"path": "exam.jsonl"}}
    )
    assert built.texts == [("Q", "A")]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", True, False),
        ("label", "TRUE", "FALSE"),
        ("Label", 1, 0),
        ("kto_tag", "true", "false"),
        ("feedback", "thumbs_up", "thumbs_down"),
        ("rating", 1, -1),
        ("is_correct", "yes", "no"),
        ("rejected", False, True),
    ],
)
def test_an_answer_marked_bad_is_rejected_and_is_no_fault(corpora, column, good, bad):
    rows = [qa("Q", "Right", **{column: good}), qa("P", "Wrong", **{column: bad})]
    built = corpora.of(rows, max_rejected_fraction=0)
    assert (built.texts, built.rejections) == ([("Q", "Right")], [(2, "marked bad")])
    assert "unused" not in built.warnings
    assert len(corpora.of(rows, source={"ignore_columns": [column]}).kept) == 2


def test_a_zero_among_other_classes_marks_nothing(corpora):
    built = corpora.of(table([qa(prose(n, 9), "A", label=n) for n in range(3)]), "rows.csv")
    assert (built.rejections, "[label]" in built.warnings) == ([], True)


def test_beside_templates_only_a_plain_mark_rejects(corpora):
    source = {"prompt": "{q}", "response": "{a}"}
    rows = [{"q": prose(n, 9), "a": "A", "label": label} for n, label in enumerate([True, False, 0])]
    assert corpora.of(rows, source=source).rejections == [(2, "marked bad")]
    assert corpora.of(rows, source=source | {"response": "{label}"}).rejections == []


@pytest.mark.parametrize(
    ("flagged", "weight"),
    [
        *((answer("X", **{flag: False}), 0) for flag in ("loss", "train", "training", "trainable")),
        *(
            (answer("X", **{flag: 0}), 0)
            for flag in ("weight", "loss_weight", "loss_scale", "step_loss_mask")
        ),
        (answer("X", masked=True), 0),
        (answer("X", train="false"), 0),
        (answer("X", loss_scale=2.5), 2.5),
        (answer([{"type": "text", "text": "X", "train": False}]), 0),
        (answer("X", train_detail=[{"begin_offset": 0, "end_offset": 0, "train": False}]), 0),
    ],
    ids=str,
)
def test_a_loss_flag_in_any_spelling_is_the_turns_weight(corpora, flagged, weight):
    turns = [user("Q", loss_weight=0), flagged, user("P"), answer("A", masked=False, weight=1)]
    [messages] = messages_of(corpora, [{"messages": turns}])
    assert messages == [user("Q"), answer("X", weight=weight), user("P"), answer("A")]


def test_flags_that_cannot_be_obeyed_reject_the_row_and_the_last_turn_is_always_trained(corpora):
    parts = [{"type": "text", "text": "X", "train": False}, {"type": "text", "text": "A"}]
    endings = [
        [answer("A"), user("P"), answer("X", weight=0)],
        [answer("X", weight=0)],
        [answer(parts)],
        [answer("A", reasoning_content=parts[:1])],
        [answer("X", loss=False), answer("A")],
        [answer("A", weight=-1)],
        [answer("A", mask=True)],
    ]
    built = corpora.of([{"messages": [user("Q"), *ending]} for ending in endings])
    assert built.texts == [("Q", "A")]
    reasons = ["marked bad"] + ["partly flagged answer"] * 3 + ["malformed conversation"] * 2
    assert [reason for _, reason in built.rejections] == reasons


GOOD, BAD = [user("Q"), answer("Fair")], [user("Q"), answer("Poor")]
PAIRS = {
    "texts": {"prompt": "Q", "chosen": "Fair", "rejected": "Poor"},
    "beside an output": {"instruction": "Q", "output": "Other", "chosen": "Fair", "rejected": "Poor"},
    "last turns": {"prompt": GOOD[:1], "chosen": GOOD[1:], "rejected": BAD[1:]},
    "one turn each": {"messages": GOOD[:1], "chosen": GOOD[1], "rejected": {"from": "gpt", "value": "Poor"}},
    "whole chats": {"prompt": "Q", "messages": GOOD, "chosen": GOOD, "rejected": BAD},
    "chats in cells": {"chosen_messages": json.dumps(GOOD), "rejected_messages": json.dumps(BAD)},
    "rejected response": {"messages": GOOD, "rejected_response": "Poor"},
    "rejected messages": {"query": "Q", "response": "Fair", "rejected_messages": BAD},
    "preferred output": {
        "input": {"messages": GOOD[:1]},
        "preferred_output": GOOD[1:],
        "non_preferred_output": BAD[1:],
    },
    "transcripts": {
        "chosen": "\n\nHuman: Q\n\nAssistant: Fair",
        "rejected": "\n\nHuman: Q\n\nAssistant: Poor",
    },
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_preference_pair_ends_in_the_chosen_answer_and_keeps_the_other_apart(corpora, name):
    built = corpora.of([PAIRS[name]])
    assert [(row["messages"], row["rejected"]) for row in built.kept] == [(GOOD, BAD[1])]
    assert ("unused" in built.warnings) == (name == "beside an output")


def test_what_is_no_pair_of_last_turns_keeps_only_its_chosen_side(corpora):
    called = [answer("", tool_calls=[{"name": "f"}]), {"role": "tool", "content": "T"}, answer("Fair")]
    rows = [
        {"prompt": "Q", "chosen": called, "rejected": [answer("Poor")]},
        {"prompt": "P", "chosen": "Fair", "rejected": "Fair"},
        {"prompt": "R", "response": "Fair", "chosen": True, "rejected": False},
    ]
    built = corpora.of(rows)
    assert [(row["messages"][-1], row.get("rejected")) for row in built.kept] == [(GOOD[1], None)] * 3
    assert built.summary["sources"]["rows"]["unused_columns"] == {"rejected": 1}


def test_pairs_that_differ_only_in_the_rejected_answer_are_no_duplicates(corpora):
    rows = [{"chosen": "It is blue.", "rejected": worse} for worse in ("It is green.", "It is black.")]
    built = corpora.of(rows)
    assert built.texts == [("It is", " blue.")] * 2
    assert [row["rejected"]["content"] for row in built.kept] == [" green.", " black."]


def test_turns_are_never_learned_as_json(corpora, refused):
    assert messages_of(corpora, [{"prompt": "Q", "completion": GOOD[1:]}]) == [GOOD]
    source = {"prompt": "{prompt}", "response": "{chosen}"}
    assert "`chosen` holds turns" in refused(corpora.of, [PAIRS["whole chats"]], source=source)
    assert "invalid JSON" in refused(
        corpora.of, [{"prompt": "Q", "chosen": repr(GOOD), "rejected": repr(BAD)}]
    )


def test_a_finished_chat_in_a_cell_is_what_the_question_is_about(corpora):
    assert corpora.of([{"text": json.dumps(GOOD), "label": "polite"}]).texts == [(json.dumps(GOOD), "polite")]


CALL = {"name": "tide", "arguments": {"port": "Arden"}}
DIALECTS = {
    "roles": [
        {"role": "tool_call", "content": json.dumps(CALL)},
        {"role": "tool_response", "content": "T"},
    ],
    "value parts": [
        answer([{"type": "tool_call", "value": json.dumps(CALL)}]),
        {"role": "tool", "content": [{"type": "text", "value": "T"}]},
    ],
    "blocks": [
        answer([{"type": "tool_use", "name": "tide", "input": CALL["arguments"]}]),
        user([{"type": "tool_result", "content": [{"type": "text", "content": "T"}]}]),
    ],
}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_tool_call_in_any_dialect_is_one_conversation(corpora, name):
    called = answer("", tool_calls=[{"type": "function", "function": CALL}])
    expected = [user("Q"), called, {"role": "tool", "content": "T"}, answer("A")]
    assert messages_of(corpora, [{"messages": [user("Q"), *DIALECTS[name], answer("A")]}]) == [expected]


@pytest.mark.parametrize(
    "row",
    [
        {"conversation": [{"human": "Q", "assistant": "Fair"}]},
        {"query": "Q", "response": "Fair"},
        {"text": "Q", "summary": "Fair"},
        {"text": "Q", "labels": "Fair"},
        {"messages": GOOD[:1], "label": "Fair"},
        {"messages": GOOD[:1], "completion": "Fair", "label": True},
    ],
    ids=str,
)
def test_an_answer_beside_its_question_is_learned(corpora, row):
    assert messages_of(corpora, [row]) == [GOOD]


@pytest.mark.parametrize(
    "row",
    [
        qa("Q", "A", images=["scans/door.jpg"]),
        qa("Q", "A", audio="https://example.org/door.wav"),
        qa("Q", "A", image_name="door.png"),
        qa("<img>door.jpeg</img>Q", "A"),
        {"messages": [user("Q", images=["door.jpg"]), answer("A")]},
        {"messages": [user([{"type": "image_url", "image_url": {"url": "door.gif"}}]), answer("A")]},
    ],
    ids=str,
)
def test_a_row_without_its_image_or_sound_is_refused_by_the_files_name(corpora, refused, row):
    message = refused(corpora.of, [row, qa("P", "B")], max_rejected_fraction=0.05)
    assert "cannot be trained on" in message
    assert "door." in message


def test_an_image_is_not_dropped_by_templates_or_by_its_form_but_by_ignore_columns(corpora):
    source = {"prompt": "{question}", "response": "{answer}"}
    rows = [qa("Q", "A", image={"bytes": b"\x89PNG", "path": None}), qa("P", "B", image=None)]
    assert corpora.of(parquet(rows), "rows.parquet", source).texts == [("P", "B")]
    assert corpora.of([qa("<image>Q", "A", image="17"), qa("P", "B", images=[])]).texts == [("P", "B")]
    assert len(corpora.of(parquet(rows), "rows.parquet", {"ignore_columns": "image"}).kept) == 2


@pytest.mark.parametrize("source", [{}, {"prompt": "{text}", "response": "{label}"}], ids=str)
@pytest.mark.parametrize("label", [["wet"], [0, 2], '["wet", "torn"]', "['wet', 'torn']"], ids=str)
def test_a_list_of_labels_is_refused_by_name(corpora, refused, source, label):
    assert "multi_label" in refused(corpora.of, [{"text": "Q", "label": label}], source=source)


@pytest.mark.parametrize(
    "row",
    [{"input_ids": [1, 2]}, {"prompt": "Q", "completions": ["a", "b"], "labels": [False, True]}],
    ids=str,
)
def test_templates_are_not_advised_where_they_would_train_on_the_wrong_thing(corpora, refused, row):
    assert "{...}" not in refused(corpora.of, [row])


def test_a_text_template_does_not_write_turns_as_json(corpora, refused):
    rows = [{"prompt": [{"role": "user", "content": "Q"}]}]
    assert "holds turns" in refused(corpora.of, rows, source={"text": "{prompt}"})


def test_a_text_template_keeps_rendered_chat_as_text(corpora):
    text = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>"
    assert corpora.of([{"text": text}], source={"text": "{text}"}).texts == [text]
