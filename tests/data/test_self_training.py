"""The self-training recipe's cases, and the check that its teacher's answers must pass."""

import csv
import runpy

import pytest

from support.project import CHECKOUT

RECIPE = CHECKOUT / "recipes/self-training"
GENERATE = runpy.run_path(str(RECIPE / "generate.py"))
follows_the_rules = runpy.run_path(str(RECIPE / "checks.py"))["follows_the_rules"]


def questions(name):
    with (RECIPE / name).open(newline="") as file:
        return [row["question"] for row in csv.DictReader(file)]


def test_the_files_are_what_the_generator_writes_and_no_question_comes_twice(tmp_path):
    GENERATE["write_cases"](tmp_path)
    for name in ("questions.csv", "test.csv"):
        assert (tmp_path / name).read_bytes() == (RECIPE / name).read_bytes()
    seen = [case.question for case in GENERATE["STARTER"]["make_cases"]()]
    every = seen + questions("questions.csv") + questions("test.csv")
    assert len(set(every)) == len(every)


def test_a_true_answer_passes_and_no_other_stage_group_does():
    cases = GENERATE["STARTER"]["make_cases"](700)
    stages = {case.stage for case in cases}
    for case in cases:
        for stage in stages:
            reply = {"response": f"{case.reasoning}\nStage: {stage}"}
            expected = None if stage == case.stage else "wrong stage group"
            assert follows_the_rules(reply, {"question": case.question}) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [("T3", "T2", "wrong T"), ("N1", "N0", "wrong N"), ("M1a", "M1b", "wrong M")],
)
def test_the_right_stage_group_for_a_wrong_reason_is_refused(right, wrong, reason):
    question = (
        "A cecal cancer invades the pericolic fat. Positive nodes: 2 of 16. Distant spread: lung only. "
        "What is the stage group?"
    )
    reply = "Pericolic fat: T3. Nodes 2: N1. Spread lung only: M1a.\nStage: IVA".replace(right, wrong)
    assert follows_the_rules({"response": reply}, {"question": question}) == reason
