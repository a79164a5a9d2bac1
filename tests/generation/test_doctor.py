"""`doctor` tries a generated source with one request, and never starts the run."""

import json

import pytest

from support.audited import command
from support.teacher import add_generated_source, case, completion
from tiertune.jobs.generation import Generate
from tiertune.jobs.models import FetchModel
from tiertune.jobs.tokens import Encode


def doctor(project):
    project.build(FetchModel)
    return command(project, "doctor")


def test_it_sends_the_runs_first_request_alone_and_stores_nothing(project, teacher):
    add_generated_source(project, teacher, samples=3)
    status, said = doctor(project)
    assert (status, len(teacher.requests)) == (0, 1)
    assert "lab/teacher, which the server calls served-name, read 20 tokens" in said
    assert "Reply: it passed" in said
    assert "Memory:" in said and "known once the rows of synthetic are generated" in said
    assert not (project / "results/store/replies").exists()
    project.build(Generate, "synthetic")
    assert teacher.requests[0] in teacher.requests[1:]


def test_stored_rows_need_no_server(project, teacher):
    add_generated_source(project, teacher)
    project.build(Encode)
    teacher.answer = lambda body: (500, {}, "")
    status, said = doctor(project)
    assert (status, len(teacher.requests)) == (0, 12)
    assert "all 12 are stored" in said and "steps over" in said


@pytest.mark.parametrize(
    ("answer", "status", "finding"),
    [
        ((401, {}, ""), 1, "Set OPENAI_API_KEY"),
        ((503, {}, ""), 1, "it answered 503"),
        ((400, {}, "exceeds the context size"), 1, "prompt too long"),
        (completion("{", "length"), 0, "was refused (cut off at max_new_tokens)"),
    ],
    ids=["key", "down", "long", "cut"],
)
def test_a_fault_is_named_without_a_second_try(project, teacher, answer, status, finding):
    teacher.answer = lambda body: answer
    add_generated_source(project, teacher)
    found = doctor(project)
    assert (found[0], len(teacher.requests)) == (status, 1)
    assert finding in found[1]


def test_the_check_and_the_judge_are_tried_too(project, teacher):
    verdict = json.dumps({"reason": "Too vague.", "pass": False})
    teacher.answer = lambda body: verdict if "Rubric" in str(body) else case(body)
    add_generated_source(project, teacher, check="checks.py:sound", judge={"rubric": "Plausible."})
    (project / "checks.py").write_text("def sound(row, variables):\n    return row['stage']\n")
    status, said = doctor(project)
    assert status == 1 and "KeyError" in said
    (project / "checks.py").write_text("def sound(row, variables):\n    return None\n")
    status, said = doctor(project)
    assert status == 0 and "Judge: lab/teacher" in said and "the judge failed it" in said
