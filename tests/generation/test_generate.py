"""What a teacher is asked, and which of its replies become rows."""

import json
import re

import pytest

from support.corpora import refusal
from support.teacher import (
    add_generated_source,
    asked,
    case,
    completion,
    generated,
    set_check,
    set_generation,
)
from tiertune.config.generation import Generation
from tiertune.errors import UserError
from tiertune.jobs.data import Curate

SIDES = ("train", "eval", "test")


def corpus(project, source="synthetic"):
    project.build(Curate, "all")
    rows = {side: project.jsonl(f"results/data/{side}.jsonl") for side in SIDES}
    return {side: [row for row in rows[side] if row["source"] == source] for side in SIDES}


def turns(row):
    return [turn["content"] for turn in row["content"]["messages"]]


def answering_a_file(project, teacher, count=6, **settings):
    rows = [{"question": f"How large is node {n}?", "size": n} for n in range(count)]
    project.write_rows(rows, "new.jsonl")
    add_generated_source(project, teacher, **{"variables": "new.jsonl", "prompt": "{question}"} | settings)


def test_each_row_is_the_reply_to_its_own_cell_and_goes_through_curation(project, teacher):
    add_generated_source(project, teacher, rows=30)
    rows, summary = generated(project)
    prompts = {json.loads(case(body))["history"]: asked(body) for body in teacher.requests}
    for row in rows:
        assert "of {cancer} cancer in a {sex} patient".format(**row["cell"]) in prompts[turns(row)[0]]
    assert len(teacher.requests) == summary["rows"] == 30
    assert summary["coverage"]["cancer"] == {"prostate": 10, "ovarian": 10, "lung": 10}
    assert not [
        prompt for prompt in prompts.values() if re.search("prostate.* female|ovarian.* male", prompt)
    ]
    sides = corpus(project)
    assert {row["id"] for row in sides["train"] + sides["eval"]} == {row["id"] for row in rows}


def test_curation_removes_a_teachers_repeats(project, teacher):
    teacher.answer = lambda body: case(body | {"seed": 1})
    add_generated_source(project, teacher)
    assert sum(map(len, corpus(project).values())) == len({asked(body) for body in teacher.requests}) == 4
    assert [row["reason"] for row in project.jsonl("results/data/rejected.jsonl")] == ["duplicate"] * 8


@pytest.mark.parametrize(
    "wrapping",
    [
        "```json\n%s\n```",
        "Here it is:\n```\n%s\n```\nAny {more}?",
        "Sure! %s Done.",
        "<think>{x}</think>[%s]",
    ],
)
def test_a_wrapped_reply_gives_the_row_of_a_bare_one(project, teacher, wrapping):
    add_generated_source(project, teacher, rows=2)
    bare = generated(project)[0]
    teacher.answer = lambda body: wrapping % case(body)
    set_generation(project, teacher={"model": "another"})
    assert list(map(turns, generated(project)[0])) == list(map(turns, bare)) and len(teacher.requests) == 4


def test_each_refusal_is_counted_by_its_reason_and_the_cell_is_asked_again(project, teacher):
    bad = {
        "cut off at max_new_tokens": lambda body: completion(case(body), "length"),
        "invalid JSON": lambda body: case(body)[:-9],
        "not one JSON object": lambda body: f"[{case(body)}, {case(body)}]",
        "empty reply": lambda body: completion(None),
        "filtered by the server": lambda body: completion("", "content_filter"),
        "does not fit json_schema": lambda body: '{"history": 3}',
        "too short": lambda body: '{"history": "a", "reasoning": "b", "conclusion": "c"}',
    }
    answers = iter(bad.values())
    teacher.answer = lambda body: next(answers, case)(body)
    add_generated_source(project, teacher, rows=1, json_schema=["history", "reasoning", "conclusion"])
    set_check(project, 'return "too short" if len(row["history"]) < 5 else None')
    rows, summary = generated(project)
    assert summary["refusals"] == dict.fromkeys(bad, 1) and (len(rows), summary["replies"]) == (1, 8)
    assert (
        len(set(map(asked, teacher.requests))) == 1 and len({body["seed"] for body in teacher.requests}) == 8
    )


def test_a_cell_that_never_passes_is_given_up_and_named(project, teacher):
    add_generated_source(project, teacher, attempts=2)
    set_check(project, 'return "no lungs" if variables["cancer"] == "lung" else None')
    rows, summary = generated(project)
    assert len(rows) == 12 and summary["coverage"]["cancer"]["lung"] == 0
    assert summary["refusals"] == {"no lungs": 2 * summary["cells_given_up"]}
    project.build(Curate, "all")
    assert "cells were given up" in str(project.json("results/data/summary.json")["warnings"])


@pytest.mark.parametrize(
    ("body", "message"),
    [("return row['dose']", "checks.py, line 2, raised KeyError"), ("return True", "check returned True")],
)
def test_a_faulty_check_stops_the_run(project, teacher, capsys, body, message):
    add_generated_source(project, teacher)
    set_check(project, body)
    assert message in refusal(capsys, generated, project)


def test_templates_make_a_row_of_the_reply_and_its_variables(project, teacher):
    teacher.answer = lambda body: json.dumps({"q": f"Why {body['seed']}?", "a": "Because", "mood": "calm"})
    add_generated_source(project, teacher, rows=3, source={"prompt": "{sex}: {q}", "response": "{a}"})
    for row in generated(project)[0]:
        assert re.fullmatch(rf"{row['cell']['sex']}: Why \d+\?\|Because", "|".join(turns(row)))
    project.build(Curate, "all")
    assert project.json("results/data/summary.json")["sources"]["synthetic"]["unused_columns"] == {"mood": 3}


def test_a_variable_that_the_teacher_never_sees_is_named(project, teacher):
    add_generated_source(project, teacher, prompt="A case of {cancer} cancer, in JSON", rows=1)
    assert "no template uses these variables: sex" in generated(project)[1]["warnings"][0]


def test_a_judge_sees_only_rows_that_passed_the_check_and_only_its_pass_keeps_one(project, teacher):
    def answer(body):
        if "Rubric" not in asked(body):
            return case(body)
        return ('{"reason": "", "pass": true}', '{"reason": "", "pass": false}', '{"pass": "yes"}')[
            body["seed"] % 3
        ]

    teacher.answer, teacher.delay = answer, 0.002
    add_generated_source(project, teacher, judge={"rubric": "It is about {cancer} cancer."}, samples=4)
    set_generation(project, teacher={"concurrency": 2})
    set_check(project, 'return "odd" if int(row["history"].split()[1][:-1]) % 2 else None')
    rows, summary = generated(project)
    judged = [body for body in teacher.requests if "Rubric" in asked(body)]
    assert {(body["seed"] % 2, body["temperature"]) for body in judged} == {(0, 0)}
    assert all(
        re.search(rf"about (lung|ovarian|prostate) c.*Case {b['seed']}", asked(b), re.S) for b in judged
    )
    assert [int(turns(row)[0].split()[1][:-1]) % 6 for row in rows] == [0] * 12
    assert summary["refusals"].keys() == {"odd", "the judge failed it", "the judge gave no verdict"}
    assert summary["requests"] == len(teacher.requests) and teacher.most_in_flight == 2


def test_a_files_prompts_are_answered_and_the_samples_that_pass_are_kept(project, teacher):
    teacher.answer = lambda body: f"{body['seed'] % 4} mm"
    answering_a_file(project, teacher, samples=8)
    set_check(project, 'return None if int(row["response"][0]) <= variables["size"] else "too large"')
    rows, summary = generated(project)
    expected = [[f"How large is node {n}?", f"{mm} mm"] for n in range(6) for mm in range(4) if mm <= n]
    assert sorted(map(turns, rows)) == expected
    assert summary["refusals"] == {"the same as another sample": 18, "too large": 12}


def test_a_pair_is_a_passing_and_a_failing_answer_to_one_prompt(project, teacher):
    teacher.answer = lambda body: (
        "Right", "Wrong", completion("Righ", "length"))[body["seed"] % 3]  # fmt: skip
    answering_a_file(project, teacher, samples=3, pairs=True, source={"split": "train"})
    set_check(project, 'return None if row["response"] == "Right" else "wrong"')
    rows = corpus(project)["train"]
    assert [(row["messages"][-1]["content"], row["rejected"]["content"]) for row in rows] == [
        ("Right", "Wrong")
    ] * 6


def test_no_row_of_a_file_is_left_out_silently(project, teacher, capsys):
    teacher.answer = lambda body: f"Answer {body['seed']}"
    answering_a_file(project, teacher)
    with (project / "new.jsonl").open("a") as file:
        file.write('{"question": "How large is node 1?", "size": 9}\n' * 2 + '{"question": ""}\n{"quest\n')
    assert "3 of the 10 rows of new.jsonl are not asked" in refusal(capsys, generated, project)
    assert teacher.requests == []
    with project.config() as config:
        config["data"]["max_rejected_fraction"] = 0.5
    rows, summary = generated(project)
    assert len(rows) == 7
    assert "line 9" in summary["warnings"][0] and "columns of new.jsonl: size" in summary["warnings"][1]


def test_identifiers_are_redacted_before_a_row_is_sent(project, teacher):
    answering_a_file(project, teacher)
    project.write_rows([{"question": "Write to ada@example.org about the scan."}], "new.jsonl")
    with project.config() as config:
        config["data"]["identifiers"] = "redact"
    generated(project)
    [sent] = map(asked, teacher.requests)
    assert "about the scan" in sent and "ada@" not in sent


def test_examples_come_from_the_training_side_and_stay_there(project, teacher):
    held = [{"prompt": "What is the stage of case 7?", "completion": "Stage: IV"}]
    project.write_rows(held, "test.jsonl")
    with project.config() as config:
        config["data"]["sources"]["held"] = {"path": "test.jsonl", "split": "test"}
    before = corpus(project, "cases")
    examples = {"source": "cases", "count": 3}
    add_generated_source(
        project, teacher, prompt="{examples} JSON {cancer} {sex}", examples=examples, rows=200
    )
    assert [len(rows) for rows in corpus(project).values()] == [200, 0, 0]
    assert corpus(project, "cases") == before and before["eval"]
    shown = [re.findall(r"User: (.*)", asked(body)) for body in teacher.requests]
    assert {len(set(one)) for one in shown} == {3}
    training = {row["messages"][0]["content"] for row in before["train"]}
    assert {prompt for one in shown for prompt in one} <= training - {held[0]["prompt"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "A case of {tumour}"}, "`variables` has no 'tumour'"),
        ({"prompt": "{examples}"}, "go together"),
        ({"exclude": [{"cancer": "lung"}]}, "leaves no cell in which `cancer` is 'lung'"),
        ({"json_schema": {"type": "thing"}}, "json_schema: "),
        ({"check": "absent.py:is_sound"}, "there is no file absent.py"),
        ({"variables": "cases.jsonl", "prompt": "{prompt}", "rows": 41}, "40 prompts give at most 40"),
    ],
)
def test_a_mistake_is_named_before_any_request(project, teacher, capsys, settings, message):
    add_generated_source(project, teacher, **settings)
    try:
        said = refusal(capsys, generated, project)
    except UserError as error:  # From planning.
        said = str(error)
    assert message in said and teacher.requests == []


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ({"split": "test"}, {}, "never a test set"),
        ({"split": "eval"}, {"examples": {"source": "cases"}}, "cannot be held out"),
        ({}, {"examples": {"source": "synthetic"}}, "not itself generated"),
        ({}, {"exclude": [{"sex": "mail"}]}, "no value of `sex`"),
        ({}, {"pairs": True}, "`pairs` needs"),
    ],
)
def test_the_config_refuses_contradictions(project, teacher, source, settings, message):
    add_generated_source(project, teacher, source=source, **settings)
    with pytest.raises(UserError, match=message):
        project.job(Curate)


@pytest.mark.parametrize("model", ["tier1", "results/tier1/final"])
def test_a_tier_cannot_write_its_own_corpus(project, model):
    add_generated_source(project, {"model": model})
    with pytest.raises(UserError, match="Copy its final/ out of results/"):
        project.job(Curate)


@pytest.mark.parametrize("rows", [{"variables": "prompts.csv"}, {"examples": {"source": "cases"}}])
def test_rows_leave_this_machine_only_by_a_setting(rows):
    """Only the config is read: nothing is sent."""

    def validate(url, judge=None, **settings):
        judging = {"judge": {"rubric": "r", "teacher": {"url": judge, "model": "m"}}} if judge else {}
        given = {"teacher": {"url": url, "model": "m"}, "prompt": "p", "rows": 1}
        return Generation.model_validate(given | judging | settings)

    for host in (
        "api.invalid",
        "localhost.invalid",
        "localhost@api.invalid",
        "192.0.2.1",
        "127.0.0.1.invalid",
    ):
        url = f"https://{host}/v1"
        for teachers, role in (((url,), "teacher"), (("http://localhost/v1", url), "judge")):
            with pytest.raises(ValueError, match=f"sent to the {role} at .* `send_rows_off_machine: true`"):
                validate(*teachers, **rows)
            assert validate(*teachers, **rows, send_rows_off_machine=True) and validate(*teachers)
    assert all(validate(f"http://{host}:1/v1", **rows) for host in ("localhost", "127.0.0.2", "[::1]"))
