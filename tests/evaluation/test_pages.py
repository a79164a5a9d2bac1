"""What the pages and the terminal say of answers that are known."""

import re

import pytest
from markupsafe import Markup

from support.reported import Answered, Reported, write_background
from tiertune.evaluation.pages import rows as shown_rows
from tiertune.evaluation.pages.terms import term

LABEL = {"pattern": r"^(\w+)$"}
POOLED = {"metric": "accuracy", "at_least": 0.5}


def marked(right, wrong, **fields):
    """The base model gets none right."""
    return [Answered("I", "II", answer, **fields) for answer in ["I"] * right + ["II"] * wrong]


def text(page, start="<main>", end="</main>"):
    return Markup(page.partition(start)[2].partition(end)[0]).striptags()


def h1(page):
    return text(page, "<h1>", "</h1>")


def test_without_gates_the_report_approves_nothing(tmp_path):
    reported = Reported(tmp_path, marked(30, 5), label=LABEL)
    said = "30 of 35 right. No release criteria are set, so this report approves nothing."
    assert h1(reported.page) == said
    assert reported.terminal.startswith(f"tier1: {said}")
    assert "approves nothing" in h1(reported.all_tiers)


def test_a_few_rows_that_all_agree_give_no_interval_of_one_point(tmp_path):
    reported = Reported(tmp_path, marked(14, 0), label=LABEL, production="last-week")
    assert reported.report["differences"]["accuracy"]["low"] == 1
    assert "to +100.0" in text(reported.page) and "+100.0 to +100.0" not in text(reported.page)
    assert "Accuracy: 0.0% production, 100.0% tuned (better)" in reported.terminal


def test_the_terminal_gives_the_figures_that_the_gates_judge(tmp_path):
    reported = Reported(tmp_path, marked(30, 10), gates=[{"metric": "exact_match", "at_least": 0.5}])
    assert "Exact match: 0.0% base, 75.0% tuned (better)" in reported.terminal


@pytest.mark.parametrize("split", ["eval", "test"])
def test_a_passed_gate_that_hides_failing_sources_says_so(tmp_path, split):
    failing = [*marked(0, 5, source="north", split=split), *marked(1, 4, source="south", split=split)]
    reported = Reported(tmp_path, marked(20, 0) + failing, label=LABEL, gates=[POOLED])
    assert reported.report["decision"] == "ship"
    assert h1(reported.page).startswith("The release criterion is met, but north or south alone would fail.")
    assert "a source alone would fail" in h1(reported.all_tiers)
    for said in (text(reported.page, "<header", "</header>"), reported.terminal, text(reported.all_tiers)):
        assert said.count("Accuracy on north is 0.0%") == said.count("Accuracy on south is 20.0%") == 1


def test_a_failed_gate_leads_and_still_names_what_another_hides(tmp_path):
    rows = marked(20, 0) + marked(0, 5, source="north", split="test")
    reported = Reported(tmp_path, rows, label=LABEL, gates=[POOLED, {"metric": "loss", "at_most": 0.5}])
    assert h1(reported.page) == "Do not release. Loss is 0.900, and must be at most 0.5."
    for said in (text(reported.page, "<header", "</header>"), reported.terminal):
        assert "north alone would fail" in said


def test_a_gate_that_cannot_be_measured_is_no_approval(tmp_path):
    reported = Reported(tmp_path, marked(20, 0), gates=[POOLED])
    assert h1(reported.page).startswith("Do not release. Accuracy could not be measured")


@pytest.mark.parametrize(("rows", "reading"), [(4, "too few rows to tell"), (500, "no clear difference")])
def test_many_rows_that_show_nothing_are_not_too_few(tmp_path, rows, reading):
    reported = Reported(
        tmp_path, [Answered("I", "I", "II"), Answered("I", "II", "I")] * (rows // 2), label=LABEL
    )
    assert reported.report["verdict"] == "too few rows to tell"
    for said in (text(reported.page), text(reported.all_tiers), reported.terminal):
        assert reading in said
        assert ("too few" in said.lower()) == (rows == 4)


def test_the_weakest_subgroup_is_found_in_a_test_set_too(tmp_path):
    rows = marked(9, 1, subgroups={"sex": "F"}) + marked(10, 0, subgroups={"sex": "M"})
    for sex, right in (("F", 4), ("M", 1)):
        rows += marked(right, 4 - right, source="north", split="test", subgroups={"sex": sex})
    page = Reported(tmp_path, rows, label=LABEL, subgroups=["sex"]).page
    assert "Weakest subgroup 25.0% sex “M”: 1 of 4 right in north." in text(page)


def test_json_fields_and_a_metric_of_ones_own_are_given_by_group(tmp_path):
    (tmp_path / "checks.py").write_text("def short(answer, reference): return len(answer) < 9")
    truth = '{"stage": "I", "grade": 2}'
    rows = [Answered(truth, "", truth.replace("2", "3"), subgroups={"sex": "F"})] * 3
    rows += [Answered(truth, "", "Stage I", subgroups={"sex": "M"})]
    own = {"short": f"{tmp_path}/checks.py:short"}
    page = Reported(tmp_path, rows, json_fields=["stage", "grade"], subgroups=["sex"], metrics=own).page
    assert "field stage 3 of 4 0.0% 75.0%" in text(page)
    assert "sex M 1 1.000 1.000" in text(page, "short by group")
    assert (page.count("<b>Wrong: grade</b>"), h1(page)[:13]) == (3, "0 of 4 right.")


def test_free_text_that_differs_is_not_called_wrong(tmp_path):
    page = Reported(tmp_path, [Answered("It is stage one.", "", "Stage one.")] * 8).page
    assert "right." not in h1(page)
    assert ">wrong<" not in page
    assert page.count(">differs<") == 2 * 8


def test_a_full_page_keeps_the_wrong_answers_and_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(shown_rows, "MOST_ROWS", 6)
    monkeypatch.setattr(shown_rows, "MOST_CHARACTERS", 1000)
    page = Reported(tmp_path, marked(20, 0) + marked(0, 4, prompt="long " * 200), label=LABEL).page
    assert page.count('class="row bad"') == 4
    assert (
        "holds 6 of the 24 scored rows, with every wrong answer. The middle is left out of 4 texts"
        in text(page)
    )
    assert "leaves out 2 wrong answers" in text(Reported(tmp_path, marked(1, 8), label=LABEL).page)


def test_the_loss_is_on_a_log_scale_with_a_mark_at_each_epoch(tmp_path):
    loss = next(write_background(tmp_path).curves()).chart
    assert [height for _, height in loss.line] == pytest.approx([0, 100 / 3, 200 / 3, 100], abs=0.01)
    assert loss.marks == [(50, "epoch 1"), (100, "epoch 2")]


@pytest.mark.parametrize(("value", "shown"), [(0.79996, "79.996%"), (0.8, "80.0%"), (0.9998, "99.98%")])
def test_rounding_never_makes_a_figure_look_like_its_limit_or_perfect(value, shown):
    assert term("accuracy").figure(value, limits=[0.8]) == shown


def test_a_metric_has_one_name_and_unit_on_the_pages_and_in_the_terminal(tmp_path):
    gates = [{"metric": "macro_f1", "at_least": 0.9}]
    reported = Reported(tmp_path, marked(3, 2), label=LABEL, gates=gates)
    for said in (text(reported.page), text(reported.all_tiers), reported.terminal):
        assert "Macro-F1 is 75.0%, and must be at least 90%." in said
        assert not re.search(r"macro_f1|0\.75", said)
