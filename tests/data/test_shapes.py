import json

import pytest
import yaml

from support.corpora import parquet, qa


def chat(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


PLAIN = chat("u Q", "a A")
REASONED = [PLAIN[0], PLAIN[1] | {"reasoning_content": "R"}]
CALL = {"type": "function", "function": {"name": "dose", "arguments": {"mg": 2.5}}}
CALLED = [PLAIN[0], {"role": "assistant", "content": "", "tool_calls": [CALL]}, *chat("t T", "a A")]
LLAMA = "<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>".format


def share_gpt(*turns):
    return {"conversations": [{"from": speaker, "value": value} for speaker, value in turns]}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SHAPES = {
    "messages": ({"messages": chat("s S", "u Q", "a A")}, chat("s S", "u Q", "a A")),
    "content parts": (
        {"messages": [{"role": "user", "content": parts("Q", "q")}, PLAIN[1]]},
        chat("u Q\nq", "a A"),
    ),
    "think tags": ({"messages": chat("u Q", "a <think>\nR\n</think>\n\nA")}, REASONED),
    "reasoning key": ({"messages": [PLAIN[0], PLAIN[1] | {"reasoning": "R"}]}, REASONED),
    "sharegpt": (share_gpt(("system", "S"), ("human", "Q"), ("gpt", "A")), chat("s S", "u Q", "a A")),
    "sharegpt tools": (
        share_gpt(
            ("human", "Q"),
            ("function_call", json.dumps(CALL["function"])),
            ("observation", "T"),
            ("gpt", "A"),
        ),
        CALLED,
    ),
    "alpaca": ({"instruction": "Q", "input": "", "output": "A", "text": "Below is..."}, PLAIN),
    "alpaca in full": (
        {"system": "S", "history": [["H", "h"]], "instruction": "Q", "input": "I", "output": "A"},
        chat("s S", "u H", "a h", "u Q\n\nI", "a A"),
    ),
    "prompt and completion": ({"prompt": "Q", "completion": "A"}, PLAIN),
    "prompt as turns": ({"prompt": PLAIN[:1], "completion": PLAIN[1:]}, PLAIN),
    "question with context": (qa("Q", "A", context="C"), chat("u Q\n\nC", "a A")),
    "chain of thought": ({"Question": "Q", "Complex_CoT": "R", "Response": "A"}, REASONED),
    "generated case": ({"history": "Q", "reasoning": "R", "conclusion": "A"}, REASONED),
    "text and label": ({"text": "Q", "label": 0}, chat("u Q", "a 0")),
    "chatml": (
        {"text": "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>R</think>A<|im_end|>\n"},
        REASONED,
    ),
    "llama": ({"text": "<|begin_of_text|>" + LLAMA("user", "Q") + LLAMA("assistant", "A")}, PLAIN),
    "ragged ends": ({"messages": chat("a Hello", "u P", "u Q", "a A", "u Bye")}, chat("u P\n\nQ", "a A")),
    "spaces as typed": (qa(" Q ", "  A\n"), chat("u  Q ", "a   A\n")),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_common_shape_needs_no_config(corpora, name):
    row, messages = SHAPES[name]
    assert [record["messages"] for record in corpora.of([row]).kept] == [messages]


def test_each_faulty_conversation_has_its_reason(corpora):
    faults = [
        (chat("u Q"), "no answer"),
        (chat("a A"), "empty prompt"),
        (chat("u Q", "a  "), "empty answer"),
        (chat("u Q", "a <think>cut off"), "empty answer"),
        ([{"role": "narrator", "content": "Q"}, PLAIN[1]], "malformed conversation"),
        ([{"role": "user", "content": [{"type": "image_url"}]}, PLAIN[1]], "missing image"),
        ([PLAIN[0], {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}], "invalid JSON"),
        (["Q", "A"], "malformed conversation"),
        (7, "malformed conversation"),
    ]
    rows = [{"messages": turns} for turns, _ in faults] + [
        {"text": "<|im_start|>user\nQ<|im_start|>"},
        qa("Q", "A"),
    ]
    reasons = [reason for _, reason in corpora.of(rows).rejections]
    assert reasons == [reason for _, reason in faults] + ["malformed conversation"]


def test_edits_to_a_conversation_are_counted(corpora):
    changes = corpora.of([SHAPES["ragged ends"][0]]).summary["sources"]["rows"]["changes"]
    assert list(changes.values()) == [1, 1, 1]


def test_tool_calls_in_parquet_do_not_gain_each_others_keys(corpora):
    arguments = [{"id": 7}, {"name": "cisplatin"}]
    calls = [{"function": {"name": "look_up", "arguments": each}} for each in arguments]
    tools = json.dumps([{"name": "look_up"}])
    rows = [
        {"messages": [PLAIN[0], {"role": "assistant", "tool_calls": [call]}], "tools": tools}
        for call in calls
    ]
    kept = corpora.of(parquet(rows), "rows.parquet").kept
    assert [row["messages"][1]["tool_calls"][0]["function"]["arguments"] for row in kept] == arguments
    assert kept[0]["tools"] == [{"type": "function", "function": {"name": "look_up"}}]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{case.notes}", "N1\nN2"),
        ("{case.notes[1]} {case.notes.0}", "N2 N1"),
        ("{drugs.name}", "A\nB"),
        ("{Stage Group} {packed.t}", "II 3"),
        ('Reply as {"stage": "{stage_group}"}', 'Reply as {"stage": "II"}'),
        ("{{stage}} is {stage_group}", "{stage} is II"),
        ("{braces}", "{stage_group}"),
    ],
)
def test_templates_reach_nested_fields_and_lists(corpora, template, text):
    row = {
        "case": {"notes": ["N1", "N2"]},
        "drugs": [{"name": "A"}, {"name": "B"}],
        "stage_group": "II",
        "packed": '{"t": 3}',
        "braces": "{stage_group}",
    }
    assert corpora.of([row], source={"prompt": template, "response": "{stage_group}"}).texts == [(text, "II")]


def test_a_template_around_an_empty_field_is_no_answer(corpora):
    source = {"prompt": "{q}", "response": "Stage: {a}"}
    built = corpora.of([{"q": "A", "a": "I"}, {"q": "B", "a": None}, {"q": "C"}], source=source)
    assert built.rejections == [(2, "empty answer"), (3, "empty answer")]


def test_a_system_prompt_goes_only_to_chats_without_one(corpora):
    built = corpora.of([qa("Q", "A"), {"messages": chat("s Own", "u P", "a B")}], source={"system": "Given"})
    assert built.texts == [("Given", "Q", "A"), ("Own", "P", "B")]


def test_an_unrecognised_shape_guesses_no_column_and_shows_lines_that_work_once_filled(corpora, refused):
    rows = [{"case_id": 1, "finding": "F", "plan": "P"}]
    message = refused(corpora.of, rows)
    assert "case_id, finding, plan" in message
    hint = message.partition("plain text:\n")[2]
    assert not any(column in hint for column in rows[0])
    filled = yaml.safe_load(hint.replace("...", "finding", 1).replace("...", "plan"))
    assert corpora.of(rows, source=filled).texts == [("F", "P")]


def test_a_misspelt_field_is_named_with_the_nearest(corpora, refused):
    message = refused(corpora.of, [qa("Q", "A")], source={"prompt": "{qestion}", "response": "{answer}"})
    assert "'qestion'. Did you mean 'question'?" in message
    assert "'patient'" in refused(corpora.of, [qa("Q", "A")], source={"group_by": "patient"})
    assert "single braces" in refused(corpora.of, [qa("Q", "A")], source={"text": "{{ question }}"})
