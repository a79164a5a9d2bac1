"""The cascade's guarantee, on made-up tiers whose true error is known at any thresholds."""

from dataclasses import replace
from math import ceil, inf, log

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

from tiertune.config.cascade import Cascade
from tiertune.evaluation.cascade import Trials, certify, rows_needed
from tiertune.evaluation.cascade_page import cascade_page
from tiertune.evaluation.cascade_report import Member, cascade_report
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.records import Origin

MAX_ERROR, CONFIDENCE = 0.05, 0.95
MEMBERS = [Member("small", "org/small", "a" * 64, 10), Member("large", "org/large", "b" * 64, 40)]


class World:
    """10,000 kinds of row, each with both tiers' confidence and true chance of being wrong."""

    def __init__(self, kind):
        self.random = np.random.default_rng(0)
        ease = 1.5 * self.random.normal(size=(10_000, 1)) + self.random.normal(size=(10_000, 2))
        self.confidence = expit(ease + np.array([2.5, 3.5]))
        self.risk = {
            "calibrated": 1 - self.confidence,
            "overconfident": 1 - self.confidence**2,
            "wrong when surest": np.where(self.confidence > 0.998, 0.15, 1 - self.confidence),
            "just over the bound": np.full_like(self.confidence, MAX_ERROR + 0.001),
            "first tier useless": np.c_[np.full(10_000, 0.6), 1 - self.confidence[:, 1]],
        }[kind]

    def draw(self, rows):
        kinds = self.random.integers(len(self.risk), size=rows)
        return Trials(self.confidence[kinds], self.random.random((rows, 2)) < self.risk[kinds])

    def truth(self, thresholds):
        """The error among the answers, and the share of each tier."""
        first = self.confidence[:, 0] >= thresholds[0]
        second = ~first & (self.confidence[:, 1] >= thresholds[1])
        risks = np.r_[self.risk[first, 0], self.risk[second, 1]]
        return risks.mean(), first.mean(), second.mean()


def naive(trials):
    """The lowest common threshold at which the rows at hand are within the bound."""
    for level in np.quantile(trials.confidence, np.linspace(0, 1, 50)):
        wrong, answered = trials.count((level, level))
        if wrong <= MAX_ERROR * answered:
            return level, level
    return None


@pytest.mark.parametrize("runs", [300, pytest.param(5000, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", ["calibrated", "overconfident", "wrong when surest", "just over the bound"])
def test_the_bound_is_broken_no_more_often_than_allowed_and_a_naive_threshold_breaks_it(kind, runs):
    world, broken, broken_naively = World(kind), 0, 0
    for _ in range(runs):
        trials = world.draw(1000)
        chosen, guessed = certify(trials, MAX_ERROR, CONFIDENCE).chosen, naive(trials)
        broken += bool(chosen and world.truth(chosen)[0] > MAX_ERROR)
        broken_naively += bool(guessed and world.truth(guessed)[0] > MAX_ERROR)
    print(f"{kind}: broken in {broken / runs:.1%} of {runs} runs, naively in {broken_naively / runs:.1%}")
    # A method that is broken exactly as often as allowed stays under this count 99 times in 100.
    assert broken <= binom.isf(0.01, runs, 1 - CONFIDENCE) < broken_naively / 3


def test_enough_rows_certify_most_of_what_the_tiers_can_answer():
    world = World("calibrated")
    error, first, second = world.truth(certify(world.draw(8000), MAX_ERROR, CONFIDENCE).chosen)
    assert 0.035 < error <= MAX_ERROR
    assert first > 0.5 and first + second > 0.8


def test_a_useless_first_tier_leaves_the_rows_to_the_second():
    world = World("first tier useless")
    _, first, second = world.truth(certify(world.draw(8000), MAX_ERROR, CONFIDENCE).chosen)
    assert first < 0.02 and second > 0.8


def test_the_rows_that_certify_have_no_say_in_the_candidates():
    world = World("calibrated")
    trials, others = world.draw(1000), world.draw(1000)
    mixed = Trials(
        *(np.r_[getattr(trials, part)[:250], getattr(others, part)[250:]] for part in vars(trials))
    )
    one, other = (certify(each, MAX_ERROR, CONFIDENCE) for each in (trials, mixed))
    assert (one.candidates, one.start) == (other.candidates, other.start)
    assert (len(one.planning), len(one.certifying)) == (250, 750)


@pytest.mark.parametrize(("max_error", "confidence"), [(0.05, 0.95), (0.2, 0.8), (0.01, 0.99)])
def test_the_rows_said_to_be_needed_are_the_fewest_that_certify(max_error, confidence):
    needed = rows_needed(max_error, confidence)
    flawless = Trials(np.full((needed, 2), 0.9), np.zeros((needed, 2), bool))
    found = certify(flawless, max_error, confidence)
    assert found.chosen and len(found.certifying) == ceil(log(1 - confidence) / log(1 - max_error))
    assert certify(flawless[1:], max_error, confidence).chosen is None


def test_an_answer_without_a_confidence_is_never_given():
    trials = Trials(np.tile([np.nan, 0.9], (100, 1)), np.zeros((100, 2), bool))
    assert certify(trials, MAX_ERROR, CONFIDENCE).chosen == (inf, 0)


def rows_of(trials, split="eval", source="notes", group=lambda number: number):
    """Their origins, and each tier's predictions."""
    origins = [
        Origin(f"{source}{number}", split, source, "file", number, f"{source}{group(number)}")
        for number in range(len(trials))
    ]

    def pair(row, confidence, wrong):
        outcome = Outcome(1.0, 1, 1, confidence=float(confidence), right=not wrong)
        return Pair(row.id, source, row.group, outcome, outcome, split=split)

    columns = zip(trials.confidence.T, trials.wrong.T, strict=True)
    return origins, [list(map(pair, origins, *column)) for column in columns]


def report_of(*parts, teachers=None):
    origins = [row for rows, _ in parts for row in rows]
    predictions = [[pair for _, tiers in parts for pair in tiers[tier]] for tier in range(2)]
    settings = Cascade(tiers=["small", "large"], max_error=MAX_ERROR, confidence=CONFIDENCE)
    report = cascade_report(settings, MEMBERS, predictions, origins, seed=0, teachers=teachers)
    return report | {"project": "<b>demo</b>"}


def test_a_bound_from_synthetic_rows_is_said_to_show_only_agreement():
    rows = rows_of(Trials(np.full((100, 2), 0.9), np.zeros((100, 2), bool)))
    page = cascade_page(report_of(rows, teachers={rows[0][0].source: "lab/writer", "other": "lab/unused"}))
    assert "lab/writer wrote them. They are 100 of the 100 held-out rows" in page
    assert "lab/unused" not in page


def test_rows_of_one_group_count_once():
    flawless = Trials(np.full((600, 2), 0.9), np.zeros((600, 2), bool))
    assert report_of(rows_of(flawless))["certified"]
    report = report_of(rows_of(flawless, group=lambda number: number // 20))
    assert (report["certified"], report["certified_error"], report["rows_needed"]) == (False, None, 78)
    assert "It has 30 independent held-out rows, and needs at least 78" in report["reason"]
    assert report["held_out"]["left_out"]["same_group"] == 570
    assert [tier["threshold"] for tier in report["tiers"]] == [None, None]
    assert "Not certified" in cascade_page(report)


def test_large_groups_are_as_likely_to_certify_as_small_ones():
    large = np.arange(4200) < 4000
    trials = Trials(np.full((4200, 2), 0.9), np.c_[large, large])
    report = report_of(rows_of(trials, group=lambda number: number // 20 if number < 4000 else number))
    assert report["held_out"]["error_alone"]["small"] == pytest.approx(0.5, abs=0.05)


def test_only_rows_that_every_tier_answered_count_and_the_others_are_named():
    origins, (first, second) = rows_of(World("calibrated").draw(400))
    unasked = [replace(pair, tuned=replace(pair.tuned, right=None)) for pair in second[:30]]
    report = report_of((origins, [first[:-50], unasked + second[30:]]))
    assert report["held_out"]["rows"] + report["held_out"]["planning_rows"] == 320
    assert [note[:27] for note in report["notes"][1:]] == [f"{n} of the 400 held-out rows" for n in (50, 30)]


def test_test_rows_choose_nothing_and_one_that_breaks_the_bound_owns_the_headline():
    world = World("calibrated")
    held_out, drawn = rows_of(world.draw(2000)), world.draw(500)
    alone = report_of(held_out)
    report = report_of(held_out, rows_of(replace(drawn, wrong=~drawn.wrong), "test", "elsewhere"))
    assert alone["certified"] and (report["tiers"], report["held_out"]) == (alone["tiers"], alone["held_out"])

    small, large = (tier["threshold"] for tier in report["tiers"])
    first = drawn.confidence[:, 0] >= small
    second = ~first & (drawn.confidence[:, 1] >= large)
    test = report["tests"]["elsewhere"]
    assert test["shares"] == {"small": first.mean(), "large": second.mean()}
    assert test["wrong"] == (~drawn.wrong[first, 0]).sum() + (~drawn.wrong[second, 1]).sum()
    assert test["compute_saved"] == pytest.approx(1 - (10 + 40 * (~first).mean()) / 40)
    page = cascade_page(report)
    assert test["verdict"] == "above" and "but not on elsewhere</h1>" in page
    assert "&lt;b&gt;demo" in page and "<b>demo" not in page


@pytest.mark.parametrize(("every", "advice"), [(28, "needs about"), (4, "no number of rows would do")])
def test_a_failed_test_says_whether_more_rows_would_help(every, advice):
    wrong = np.arange(400) % every == 0
    report = report_of(rows_of(Trials(np.full((400, 2), 0.9), np.c_[wrong, wrong])))
    assert not report["certified"] and advice in report["reason"]
    assert (report["rows_needed"] or 0) > 400 or advice != "needs about"


def test_without_held_out_rows_it_certifies_nothing():
    report = report_of()
    assert (report["certified"], report["rows_needed"]) == (False, 78)
    assert "It has 0 independent held-out rows" in cascade_page(report)
