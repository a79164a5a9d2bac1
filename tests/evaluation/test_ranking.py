"""The order of the tiers, and what is said of the first one's lead."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from support.audited import answer, builds, command
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.evaluation.pages import standing
from tiertune.evaluation.ranking import rank
from tiertune.evaluation.tiers import compare_tiers
from tiertune.jobs.evaluation import Compare, Evaluate
from tiertune.jobs.training import Train
from tiertune.training.run import Run


def with_losses(losses, tokens=1, rows_a_group=1, **fields):
    base = Outcome(9.0, tokens, 0)
    return [
        Pair(f"{at:04}", "s", str(at // rows_a_group), base, Outcome(float(loss), tokens, 0), **fields)
        for at, loss in enumerate(losses)
    ]


def with_hits(hits):
    def saying(right):
        return Outcome(1.0, 1, 0, label="yes" if right else "no")

    return [
        Pair(str(at), "s", str(at), saying(False), saying(hit), label="yes") for at, hit in enumerate(hits)
    ]


def said(tiers):
    decision = standing(compare_tiers(tiers, seed=0)["ranking"])
    return f"{decision.lead} {decision.rest}"


def test_two_tiers_get_the_paired_t_interval_of_their_groups():
    random = np.random.default_rng(0)
    shared = random.uniform(1, 9, 40)
    worse, better = shared + 0.1 + random.normal(0, 0.05, 40), shared
    tiers = {"worse": with_losses(worse, rows_a_group=2), "better": with_losses(better, rows_a_group=2)}
    first, second = rank(tiers).places
    expected = stats.ttest_rel(
        *(side.reshape(20, 2).mean(1) for side in (worse, better))
    ).confidence_interval()
    assert (first.tier, second.number, second.reading) == ("better", 2, "behind")
    assert (second.interval.low, second.interval.high) == pytest.approx(expected)
    assert said(tiers) == "better is first on loss. Its lead is more than noise."


@pytest.mark.parametrize("kind", ["losses", "hits"])
def test_among_equal_tiers_picking_the_best_seldom_leaves_any_behind(kind):
    """Without the allowance for the pick, about half of these sweeps would."""
    random, misled = np.random.default_rng(1), 0
    for _ in range(200):
        draws = random.uniform(size=(8, 35))
        tiers = map(with_losses, draws) if kind == "losses" else map(with_hits, draws < 0.7)
        misled += any(place.reading == "behind" for place in rank(dict(enumerate(tiers))).places)
    assert misled <= 14


def test_a_lead_that_is_clear_between_two_is_noise_as_the_best_of_many():
    noise = np.resize([0.3, -0.3], 30)
    two = {"a": with_losses([1] * 30), "b": with_losses(1.14 + noise)}
    many = two | {name: with_losses(3 + noise) for name in "cdefgh"}
    assert "more than noise" in said(two)
    assert said(many) == "a is first on loss, but its lead is within noise. These rows cannot tell a from b."


@pytest.mark.parametrize(("gained", "reading"), [(5, "too few rows to tell"), (6, "behind")])
def test_a_few_rows_that_all_moved_one_way_prove_nothing(gained, reading):
    tiers = {"a": with_hits([True] * 8), "b": with_hits([False] * gained + [True] * (8 - gained))}
    assert (rank(tiers).metric, rank(tiers).places[1].reading) == ("accuracy", reading)


def test_equal_scores_share_a_place():
    tiers = {"a": with_hits([0, 1, 1] * 3), "b": with_hits([1, 1, 0] * 3), "twin": with_hits([0, 1, 1] * 3)}
    places = rank({"last": with_hits([0] * 9)} | tiers).places
    assert [(place.tier, place.number) for place in places] == [("a", 1), ("b", 1), ("twin", 1), ("last", 4)]
    assert places[2].reading == "the same on every row"
    assert said(tiers).startswith("3 tiers share first place on accuracy.")


def test_test_rows_have_no_part_in_the_order():
    def tested(loss):
        return [replace(pair, id=f"t{pair.id}") for pair in with_losses([loss] * 50, split="test")]

    evals, tests = {"a": with_losses([1] * 8), "b": with_losses([2] * 8)}, {"a": tested(9), "b": tested(0)}
    both = {name: evals[name] + tests[name] for name in evals}
    assert compare_tiers(both, 0)["ranking"] == compare_tiers(evals, 0)["ranking"]
    assert compare_tiers(tests, 0)["ranking"] is None


def test_losses_over_other_tokens_rank_nothing():
    assert rank({"a": with_losses([1] * 8, tokens=2), "b": with_losses([2] * 8, tokens=3)}) is None


def test_a_sweep_shares_its_builds_and_is_seen_from_its_first_steps_to_its_ranking(project, monkeypatch):
    slow, twin = "tier1-learning_rate-1e-5", "twin"
    with project.config() as config:
        config["tiers"][twin] = config["tiers"]["tier1"] | {"learning_rate": 1e-5}
        config["tiers"]["tier1"] |= {"sweep": {"learning_rate": [1e-5, 0.01]}}
        config["evaluation"] = {"max_generated_rows": 0}
    project.build(Evaluate)
    for link in re.findall(r'href="(\.\./[^"]*)"', (project / "results/tier1/eval/report.html").read_text()):
        assert (project / "results/tier1/eval" / link).is_file()
    assert answer(project, "verify")["unchecked"] == []

    seen = watched(project, slow, monkeypatch)
    assert [len(tiers[slow]["metrics"]) for tiers in seen] == list(range(8))
    assert [tier["state"].split(",")[0] for tier in seen[-1].values()] == [
        "finished",
        "unfinished",
        "no steps yet",
    ]
    assert (project / "results/logs/curves.html").read_text().count('<polyline class="series') == 4

    project.build(Compare, "all")
    assert seen[-1][slow]["metrics"] == project.jsonl(f"results/{slow}/final/metrics.jsonl")[:7]
    assert [len(builds(project, stage)) for stage in ("encode", "baseline", "train", "predict")] == [
        1,
        1,
        2,
        2,
    ]
    page = (project / "results/report.html").read_text()
    table = " ".join(
        re.sub("<[^>]+>", " ", re.search('(?s)<table class="ranking.*?</table>', page)[0]).split()
    )
    assert re.findall(r"(\d) (\S+) learning_rate (\S+)", table) == [
        ("1", "tier1", "0.01"),
        ("2", slow, "1e-05"),
        ("2", twin, "1e-05"),
    ]
    assert page.count('<polyline class="series') == 6
    assert command(project, "verify")[0] == 0

    project.set_tier(num_epochs=1)
    assert answer(project, "curves")["tiers"]["tier1"] == {"state": "no steps yet", "metrics": []}


def watched(project, tier, monkeypatch):
    """What `tiertune curves` says before each of the tier's steps."""
    seen, compute_gradients = [], Run.compute_gradients

    def looking(run, optimizer):
        seen.append(answer(project, "curves")["tiers"])
        return compute_gradients(run, optimizer)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "compute_gradients", looking)
        project.build(Train, tier)
    return seen
