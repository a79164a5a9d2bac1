"""The report and its page, from fixed predictions and without a model."""

import json
from html.parser import HTMLParser
from itertools import product

import pytest

from support.reported import Answered, write_answers, write_background
from tiertune.config.evaluation import METRICS, Evaluation
from tiertune.evaluation.charts import BOTTOM, LEFT, RIGHT, TOP, chart
from tiertune.evaluation.evidence import Evidence, Production
from tiertune.evaluation.outcomes import Measurements, Outcome, write_pairs
from tiertune.evaluation.pages import headline, tier_page, tiers_page
from tiertune.evaluation.report import build_report
from tiertune.evaluation.tiers import compare_tiers
from tiertune.files import read_json, read_jsonl, sha256_json, write_json, write_jsonl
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
    return sha256_json(
        json.loads(json.dumps(value), parse_float=lambda text: f"{round(float(text), 9):z.6g}")
    )[:12]


def test_known_outputs_change_only_with_the_stages_version(tmp_path):
    evidence = evidence_in(tmp_path)
    write_pairs(tmp_path / "predictions.jsonl", evidence.pairs)
    outputs = [report_of(evidence), list(read_jsonl(tmp_path / "predictions.jsonl"))]
    comparison = compare_tiers({"tier1": evidence.pairs, "tier2": evidence.pairs[4:]}, seed=42)
    assert (Evaluate.version, digest(outputs)) == (3, "bd869db6f9d2")
    assert (Compare.version, digest(comparison)) == (3, "79edebd2d10e")


SENTENCES = [
    "The tumour is 2 cm wide.",
    "the tumour is  2 cm wide",
    "Wide, the tumour is.",
    "肿瘤宽2厘米",
    "",
]
SENTENCES += ["The tumour is 2 cm wide. ", "No nodes. " * 6]
OBJECTS = ['{"t": 2, "n": {"a": "x y"}}', '```json\n{"t": 2.0, "n": {"a": "x  y"}}\n```', '{"t": "2"}', "{"]
OBJECTS += ['{"t": 2, "n": {"a": "X Y"}}']
FIGURES = ("base", "tuned", "differences", "intervals", "correct", "labels", "calibration", "subgroups")
FIGURES += ("tests", "production", "gates", "verdict")
SCORINGS = {
    "free text": ("chat", {}, "answer", SENTENCES),
    "json": ("chat", {"json_fields": ["t", "n.a"]}, "answer", OBJECTS),
    "read labels": ("chat", {"label": {"pattern": r"=(\w+)"}}, "answer", ["=a", "=A", "=a =b", "=c", "none"]),
    "classes": ("classification", {}, "label", ["a", "b", "c", "a", "A"]),
    "label sets": ("classification", {}, "label", [["a"], ["a", "b"], [], ["c", "b"], ["a"]]),
    "numbers": ("classification", {}, "label", [1.0, 2.5, -3.0, 0.0, 11.0]),
    "pairs": ("chat", {}, "rejected_loss_sum", [8.0, 12.0, 9.0, 20.0, 3.0]),
}


def scored_as(folder, task, settings, key, values):
    """Each value is given for each, in the eval rows and in a test set, with subgroups and a rival."""
    rows = {f"row{at:04}": pair for at, pair in enumerate(2 * list(product(values, values)))}
    sides = [("cases", "eval")] * len(values) ** 2 + [("clinic", "test")] * len(values) ** 2
    write_answers(
        folder,
        {
            row: Answered("", "", "", *side, {"sex": "FM"[at % 2]})
            for at, (row, side) in enumerate(zip(rows, sides, strict=True))
        },
    )
    for shift, name in enumerate(("tuned", "base", "production")):
        outcomes = {
            row: Outcome(
                5.0 + shift + at % 7,
                10 + at % 3,
                at % 4 + shift,
                stopped=at % 5 > shift,
                confidence=(at % 10 + 0.5) / 10,
                **{"answer": None if task == "classification" else "An answer " * (at % 3 + shift)}
                | {key: values[(values.index(given) + shift * (at % 2)) % len(values)]},
            )
            for at, (row, (_, given)) in enumerate(rows.items())
        }
        Measurements(outcomes, {}, {}).write(folder / f"{name}.json")
    references = {row: truth for row, (truth, _) in rows.items()} if key != "rejected_loss_sum" else {}
    asked = read_json(folder / "asked.json") | {"task": task, "references": references}
    write_json(folder / "asked.json", asked)
    gate = {"metric": "loss", "each": "sex", "of": "production", "bound": "interval", "at_most": 0}
    settings = Evaluation(**settings, subgroups=["sex"], production="final", gates=[gate])
    evidence = Evidence(folder, folder, settings, 0.1, production=Production("model", set(), True))
    names = {"project": "project", "tier": "tier1", "model": "model"}
    report = build_report(evidence, settings, names=names, best_step=None, seed=42)
    return {key: report[key] for key in FIGURES}


def test_every_kind_of_scoring_changes_only_with_the_stages_version(tmp_path):
    """Stored reports are reused by version. If this fails on purpose, raise the version with the digests."""
    scored = {kind: scored_as(tmp_path, *scoring) for kind, scoring in SCORINGS.items()}
    measured = {metric for report in scored.values() for metric in report["differences"]}
    assert set(METRICS) - measured == {"general_loss", "memorisation"}
    assert (Evaluate.version, {kind: digest(outputs) for kind, outputs in scored.items()}) == (
        3,
        {
            "free text": "67db32e03472",
            "json": "3c7d0957bf04",
            "read labels": "cb192a954229",
            "classes": "113010d29faf",
            "label sets": "88f91cdbcd8a",
            "numbers": "1d56dbd367bd",
            "pairs": "571744ba3c55",
        },
    )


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


def test_an_averaged_curve_is_as_smooth_at_its_end_as_at_its_start():
    drawn = chart("Loss", [(step, 1 + step % 2) for step in range(500)])
    assert len({y for _, y in drawn.line}) == 1


@pytest.mark.parametrize("steps", [1, 2, 7, 45_000])
@pytest.mark.parametrize("peak", [0.0, 2e-4, 3.7, 2900.0])
def test_a_curve_stays_small_and_inside_its_axes(steps, peak):
    drawn = chart("Loss", [(step, peak / step) for step in range(1, steps + 1)])
    assert 1 <= len(drawn.line) <= 300
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in drawn.line)
    assert len({text for _, text in drawn.y_ticks}) == len(drawn.y_ticks) >= 2
