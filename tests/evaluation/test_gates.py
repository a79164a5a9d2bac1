"""Subgroups, test sources and gates, from answers that are made up to hold a known fault."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.gates import decision, describe_gate, judge
from tiertune.evaluation.marking import mark
from tiertune.evaluation.outcomes import Omission, Outcome, Pair, read_pairs, write_pairs
from tiertune.evaluation.tables import tables

NUMBERS = count()


def said(right, loss=1.0):
    return Outcome(loss, 1, int(right), label="yes" if right else "no", confidence=0.9)


def rows(right, wrong=0, *, source="cases", split="eval", group=None, rival=None, **subgroups):
    """The base gets every row wrong. `rival` says whether the production model gets them right."""
    return [
        Pair(
            name := str(next(NUMBERS)),
            source,
            group or name,
            said(False, 2.0),
            said(is_right, 1.5),
            reference="yes",
            label="yes",
            split=split,
            subgroups=subgroups,
            production=None if rival is None else said(rival),
        )
        for is_right in [True] * right + [False] * wrong
    ]


def figures(pairs, omitted=(), **settings):
    settings = Evaluation(subgroups=["sex"], production="old", **settings)
    report = tables(mark(pairs, settings, "classification"), settings, 0, omitted)
    return report | {"gates": judge(settings.gates, report)}


def gate_on(pairs, omitted=(), metric="accuracy", **bound):
    [gate] = figures(pairs, omitted, gates=[{"metric": metric, **bound}])["gates"]
    return gate


@pytest.mark.parametrize(
    ("bound", "passed"),
    [
        ({"metric": "loss", "at_most": 1.5}, True),
        ({"metric": "loss", "at_most": 1.4}, False),
        ({"metric": "loss", "at_least": 1.6}, False),
        ({"metric": "loss", "of": "difference", "at_most": 0}, True),
        ({"metric": "loss", "of": "difference", "at_most": -0.6}, False),
        ({"metric": "accuracy", "at_least": 0.9, "at_most": 0.9}, True),
    ],
)
def test_a_gate_passes_only_on_a_value_within_its_bounds(bound, passed):
    gate = gate_on(rows(9, 1), **bound)
    assert (gate["passed"], decision([gate])) == (passed, "ship" if passed else "hold")


@pytest.mark.parametrize(
    ("bound", "reason"),
    [
        ({"metric": "loop_rate"}, "it applies to none of the 10 scored rows"),
        ({"source": "training_only"}, "no held-out row was scored"),
        ({"each": "sex"}, "no row has a value for sex"),
        ({"of": "production"}, "no row could be compared with the production model"),
        ({"metric": "loss", "bound": "interval"}, "an interval needs 6 groups of rows whose scores differ"),
    ],
)
def test_a_gate_that_cannot_be_measured_fails_and_says_why(bound, reason):
    gate = gate_on(rows(10), at_least=0, **bound)
    assert not gate["passed"]
    assert describe_gate(gate).endswith(f"could not be measured ({reason})")


def test_test_rows_are_reported_alone():
    evals = rows(8, 2, sex="f")
    tests = rows(0, 10, source="north", split="test", sex="m") + rows(5, source="south", split="test")
    report, without = figures(evals + tests), figures(evals)
    assert report | {"tests": {}} == without
    assert {name: test["tuned"]["accuracy"] for name, test in report["tests"].items()} == {
        "north": 0,
        "south": 1,
    }
    assert report["tests"]["north"]["subgroups"]["sex"]["m"]["correct"]["rows"] == 10


@pytest.mark.parametrize("split", ["eval", "test"])
def test_a_pooled_gate_that_hides_a_failing_source_says_so(split):
    pairs = rows(10) + rows(0, 10, source="other", split=split)
    pooled, alone = (gate_on(pairs, at_least=0.5, source=source) for source in (None, "other"))
    assert (pooled["passed"], pooled["would_fail"], alone["passed"]) == (True, ["other"], False)
    assert pooled["warnings"][0].endswith("accuracy on other must be at least 0.5, and is 0.")


def test_each_subgroup_must_pass_and_rows_without_a_value_are_one():
    pairs = rows(40, sex="f") + rows(3, 2, sex="m")
    assert gate_on(pairs, at_least=0.7)["passed"]
    assert describe_gate(gate_on(pairs, at_least=0.7, each="sex")).endswith("is 0.6 for m (5 rows)")
    assert gate_on(pairs, at_least=0.6, each="sex")["passed"]
    blank = gate_on(pairs + rows(0, 1), at_least=0.6, each="sex")
    assert (blank["passed"], blank["subgroup"]) == (False, "(no value)")


def test_a_subgroup_whose_rows_were_all_dropped_fails_its_gate():
    omitted = [Omission("long", "cases", "eval", {"sex": "m"}, "too long")]
    gate = gate_on(rows(10, sex="f"), omitted, at_least=0.5, each="sex")
    assert (gate["passed"], gate["subgroup"], gate["subgroups"]["f"]["passed"]) == (False, "m", True)
    assert describe_gate(gate_on(rows(10), omitted, at_least=0.5)).endswith("is 1 (on 10 of 11 rows)")


@pytest.mark.parametrize(("right", "wrong"), [(1, 0), (10, 0), (0, 10), (4, 1), (99, 1)])
def test_few_or_unanimous_rows_get_the_exact_binomial_interval(right, wrong):
    exact = binomtest(right, right + wrong).proportion_ci()
    gate = gate_on(rows(right, wrong), bound="interval", at_least=0.95)
    assert not gate["passed"]
    assert gate["low"] == pytest.approx(exact.low)
    assert gate["high"] >= exact.high - 1e-9


def test_the_rows_of_one_patient_count_once():
    patients = [pair for patient in range(10) for pair in rows(30, group=f"patient {patient}")]
    assert gate_on(rows(300), bound="interval", at_least=0.9)["passed"]
    assert gate_on(patients, bound="interval", at_least=0.9)["low"] == pytest.approx(0.025 ** (1 / 10))


def test_agreeing_with_production_on_few_rows_does_not_show_that_nothing_was_lost():
    bound = {"of": "production", "bound": "interval", "at_least": -0.02}
    few, many = (gate_on(rows(size, rival=True), **bound) for size in (20, 200))
    assert (few["value"], few["passed"], many["passed"]) == (0, False, True)
    assert few["low"] == pytest.approx(0.025 ** (1 / 20) - 1)


def test_production_is_compared_only_on_the_rows_that_it_has():
    gate = gate_on(rows(3, 1, rival=True) + rows(96), of="production", at_least=-0.1)
    assert describe_gate(gate).endswith("production's must be at least -0.1, and is -0.25 (on 4 of 100 rows)")


def test_a_production_model_that_was_not_asked_does_not_count_as_wrong():
    pairs = [replace(pair, production=Outcome(1.0, 2, 1)) for pair in rows(10)]
    assert gate_on(pairs, of="production", at_least=0)["value"] is None
    assert "other tokens" in gate_on(pairs, metric="loss", of="production", at_most=9)["reason"]


@pytest.mark.parametrize(("size", "reading"), [(5, "too few rows to tell"), (100, "no clear difference")])
def test_many_rows_that_show_no_difference_are_not_called_too_few(size, reading):
    pairs = rows(size, rival=False) + rows(0, size, rival=True)
    found = figures(pairs)["production"]["differences"]["accuracy"]
    assert (found["verdict"], found["reading"]) == ("too few rows to tell", reading)


def test_calibration_is_scikit_learns():
    random = np.random.default_rng(0)
    sure = random.uniform(0.3, 1, 300)
    right = random.random(300) < sure**2
    pairs = [
        replace(pair, tuned=replace(said(hit), confidence=float(chance)))
        for pair, hit, chance in zip(rows(300), right, sure, strict=True)
    ]
    found = figures(pairs)["calibration"]
    accuracy, confidence = calibration_curve(right, sure, n_bins=10)
    sizes = [one["rows"] for one in found["bins"]]
    assert [one["accuracy"] for one in found["bins"]] == pytest.approx(accuracy)
    assert found["ece"] == pytest.approx(np.average(abs(accuracy - confidence), weights=sizes))
    assert found["brier"] == pytest.approx(brier_score_loss(right, sure))


def test_pairs_are_read_as_they_were_written(tmp_path):
    pairs = mark(rows(1, rival=True, sex="f") + rows(0, 1, split="test"), Evaluation(), "classification")
    write_pairs(tmp_path / "pairs.jsonl", pairs)
    assert read_pairs(tmp_path / "pairs.jsonl") == pairs
