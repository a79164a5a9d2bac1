"""The report and its page, from fixed predictions and without a model."""

import json
from dataclasses import asdict
from html.parser import HTMLParser

import pytest

from support.reported import write_background
from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.charts import BOTTOM, LEFT, RIGHT, TOP, chart
from tiertune.evaluation.evidence import Evidence
from tiertune.evaluation.outcomes import Measurements, Outcome
from tiertune.evaluation.pages import headline, tier_page, tiers_page
from tiertune.evaluation.report import build_report
from tiertune.evaluation.tiers import compare_tiers
from tiertune.files import sha256_json, write_json, write_jsonl
from tiertune.jobs.evaluation import Compare, Evaluate

MARKUP = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}'
SETTINGS = Evaluation(label={"pattern": "Stage: (.+)"}, gates=[{"metric": "accuracy", "at_least": 0.5}])


def evidence_in(folder, mark=""):
    """Twenty-four rows in twelve groups, with `mark` in every text that data or a model supplies."""
    ids = [f"row{number:02}" for number in range(24)]
    truths = {row: f"Stage: {'I' * (1 + number % 3)}{mark}" for number, row in enumerate(ids)}
    base = {
        row: Outcome(30.0 + at, 10 + at % 5, 3, f"Stage: I{mark}", at % 2 == 0) for at, row in enumerate(ids)
    }
    tuned = {
        row: Outcome(9.0 + at % 7, 10 + at % 5, 8, truths[row] if at % 6 else f"None{mark}", True)
        for at, row in enumerate(ids)
    }
    for name, outcomes in (("base", base), ("tuned", tuned)):
        Measurements(outcomes, {}, {f"quiz{mark}": [1.0, name == "base"] * 10}).write(folder / f"{name}.json")
    recited = {"train": dict.fromkeys(ids[:12], True), "eval": dict.fromkeys(ids[12:], False)}
    asked = {"task": "chat", "kept": 24, "dropped": {}, "cut": {}}
    write_json(folder / "asked.json", asked | {"references": truths, "recited": recited})
    rows = [{"id": row, "source": f"{'ab'[at // 12]}{mark}"} for at, row in enumerate(ids)]
    write_jsonl(
        folder / "eval.jsonl", (row | {"messages": [{"role": "user", "content": mark}]} for row in rows)
    )
    origin = {"split": "eval", "file": "cases.csv", "line": 1}
    write_jsonl(
        folder / "origins.jsonl", (row | origin | {"group": str(at // 2)} for at, row in enumerate(rows))
    )
    for name in ("test.jsonl", "subgroups.jsonl"):
        (folder / name).touch()
    return Evidence(folder, folder, SETTINGS, 0.1)


def report_of(evidence, mark=""):
    names = {"project": f"project{mark}", "tier": "tier1", "model": f"model{mark}"}
    return build_report(evidence, SETTINGS, names=names, best_step=None, seed=42)


def digest(value):
    return sha256_json(json.loads(json.dumps(value), parse_float=lambda text: f"{float(text):.6g}"))[:12]


def test_known_outputs_change_only_with_the_stages_version(tmp_path):
    evidence = evidence_in(tmp_path)
    outputs = [report_of(evidence), list(map(asdict, evidence.pairs))]
    comparison = compare_tiers({"tier1": evidence.pairs, "tier2": evidence.pairs[4:]}, seed=42)
    assert (Evaluate.version, digest(outputs)) == (3, "bd869db6f9d2")
    assert (Compare.version, digest(comparison)) == (2, "04e574a848e2")


def test_rows_of_one_group_count_once(tmp_path):
    report = report_of(evidence_in(tmp_path))
    assert [report["differences"]["loss"][key] for key in ("rows", "groups")] == [24, 12]
    assert report["memorisation"]["train"] == {"rows": 6, "recited": 6}


def test_the_headline_does_not_hide_a_metric_that_got_worse(tmp_path):
    report = report_of(evidence_in(tmp_path))
    assert report["differences"]["quiz"]["verdict"] == "worse"
    assert headline(report).startswith("Better than its base model on accuracy, worse on quiz")


def test_data_and_model_text_stay_text(tmp_path):
    evidence = evidence_in(tmp_path, MARKUP)
    report = report_of(evidence, MARKUP)
    pages = [
        tier_page(report, evidence.pairs, write_background(tmp_path, MARKUP)),
        tiers_page(MARKUP, {"tier1": report}, compare_tiers({"tier1": evidence.pairs}, seed=0)),
    ]
    for page in pages:
        parser, tags, text = HTMLParser(), [], []
        parser.handle_starttag = lambda tag, _, tags=tags: tags.append(tag)
        parser.handle_data = text.append
        parser.feed(page)
        assert "table" in tags
        assert "img" not in tags
        assert tags.count("script") == page.count("script-src")
        assert MARKUP in "".join(text)


@pytest.mark.parametrize("steps", [1, 2, 7, 45_000])
@pytest.mark.parametrize("peak", [0.0, 2e-4, 3.7, 2900.0])
def test_a_curve_stays_small_and_inside_its_axes(steps, peak):
    drawn = chart("Loss", [(step, peak / step) for step in range(1, steps + 1)])
    assert 1 <= len(drawn.line) <= 300
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in drawn.line)
    assert len({text for _, text in drawn.y_ticks}) == len(drawn.y_ticks) >= 2
