"""`cascade.json`: the rows that may certify a cascade, its thresholds, and what it does at them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from math import inf

import numpy as np
from scipy.stats import binomtest

from tiertune.config.cascade import Cascade
from tiertune.evaluation.cascade import Certificate, Thresholds, Trials, certify, rows_needed
from tiertune.evaluation.notes import synthetic_notes
from tiertune.evaluation.outcomes import FORMAT_VERSION, Pair
from tiertune.files import Json, sha256_json
from tiertune.records import Origin

_CAVEAT = (
    "The bound holds only for data like the held-out rows. It is for all answers together, and not for each "
    "tier, class or subgroup."
)


@dataclass(frozen=True)
class Member:
    """A tier of the cascade. `parameters` are those of its layers, without embeddings and output layer."""

    name: str
    model: str
    sha256: str
    parameters: int


@dataclass(frozen=True)
class Sample:
    """Independent rows out of some held-out ones, and how many were left out for each reason."""

    trials: Trials
    left_out: dict[str, int]

    @classmethod
    def of(cls, origins: Sequence[Origin], tiers: Sequence[Mapping[str, Pair]], seed: int) -> "Sample":
        """Seeded draws pick a group's row and order the groups. One draw for both puts large groups first."""

        def drawn(purpose: str, name: str) -> str:
            return sha256_json(["cascade", purpose, seed, name])

        scored = [row for row in origins if all(row.id in pairs for pairs in tiers)]
        marked = [row for row in scored if all(pairs[row.id].tuned.right is not None for pairs in tiers)]
        of_group = {row.group: row.id for row in sorted(marked, key=lambda row: drawn("row", row.id))}
        rows = [of_group[group] for group in sorted(of_group, key=lambda group: drawn("group", group))]
        outcomes, shape = [pairs[row].tuned for row in rows for pairs in tiers], (len(rows), len(tiers))
        trials = Trials(
            np.array([outcome.confidence for outcome in outcomes], float).reshape(shape),
            np.array([not outcome.right for outcome in outcomes], bool).reshape(shape),
        )
        left_out = {
            "not_scored_by_every_tier": len(origins) - len(scored),
            "neither_right_nor_wrong": len(scored) - len(marked),
            "same_group": len(marked) - len(rows),
        }
        return cls(trials, left_out)


def cascade_report(
    settings: Cascade,
    members: Sequence[Member],
    predictions: Sequence[Iterable[Pair]],
    origins: Iterable[Origin],
    *,
    seed: int,
    outside_starts: Sequence[str] = (),
    teachers: Mapping[str, str] | None = None,
) -> Json:
    """`predictions` are each member's. `outside_starts` are the folders that any of them was made from."""
    tiers = [{pair.id: pair for pair in pairs} for pairs in predictions]
    held_out, tests = list[Origin](), dict[str, list[Origin]]()
    for row in (row for row in origins if row.split != "train"):
        (held_out if row.split == "eval" else tests.setdefault(row.source, [])).append(row)
    sample = Sample.of(held_out, tiers, seed)
    found = certify(sample.trials, settings.max_error, settings.confidence)
    thresholds = found.chosen or (inf,) * len(members)
    needed, reason = (None, None) if found.chosen else _shortfall(found, settings)

    def outcome(trials: Trials) -> Json:
        return _outcome(trials, thresholds, members) | {"curve": list(_curve(trials, found.candidates))}

    results = {}
    for name, rows in sorted(tests.items()):
        test = Sample.of(rows, tiers, seed)
        result: Json = outcome(test.trials) | {"left_out": test.left_out}
        results[name] = result | _against_bound(result["wrong"], result["answered"], settings.max_error)
    certifying, sources = outcome(found.certifying), Counter(row.source for row in held_out)
    synthetic = synthetic_notes(
        {name: model for name, model in (teachers or {}).items() if sources[name]}, sources
    )
    return {
        "format_version": FORMAT_VERSION,
        "certified": bool(found.chosen),
        "certified_error": settings.max_error if found.chosen else None,
        "max_error": settings.max_error,
        "confidence": settings.confidence,
        "reason": reason,
        "rows_needed": needed,
        "tiers": [
            asdict(member)
            | {"threshold": None if at == inf else at, "share": certifying["shares"][member.name]}
            for member, at in zip(members, thresholds, strict=True)
        ],
        "held_out": certifying | {"planning_rows": len(found.planning), "left_out": sample.left_out},
        "tests": results,
        "notes": [_CAVEAT, *synthetic, *_notes(len(held_out), sample.left_out, results, outside_starts)],
    }


def _outcome(trials: Trials, thresholds: Thresholds, members: Sequence[Member]) -> Json:
    """A tier's compute is its parameters times the rows that reach it. One that never answers is not run."""
    rows, (wrong, answered) = len(trials), trials.count(thresholds)
    names, parameters = [member.name for member in members], [member.parameters for member in members]
    answers = trials.answered_by(thresholds).sum(axis=0)
    reached = (rows - answers.cumsum() + answers) * np.isfinite(thresholds)
    return {
        "rows": rows,
        "answered": answered,
        "wrong": wrong,
        "coverage": answered / rows if rows else None,
        "error": wrong / answered if answered else None,
        "shares": dict(zip(names, (answers / max(rows, 1)).tolist(), strict=True)),
        "compute_saved": 1 - float(reached / rows @ parameters) / parameters[-1] if answered else None,
        "error_alone": dict(zip(names, trials.wrong.mean(axis=0).tolist(), strict=True)) if rows else {},
    }


def _curve(trials: Trials, candidates: Iterable[Thresholds]) -> Iterator[Json]:
    for wrong, answered in dict.fromkeys(map(trials.count, candidates)):
        if answered:
            yield {"coverage": answered / len(trials), "error": wrong / answered}


def _against_bound(wrong: int, answered: int, max_error: float) -> Json:
    """The exact 95% interval of a test set's error, and on which side of the bound it lies."""
    if not answered:
        return {"low": None, "high": None, "verdict": "no answers"}
    low, high = map(float, binomtest(wrong, answered).proportion_ci())
    verdict = "above" if low > max_error else "within" if high <= max_error else "unclear"
    return {"low": low, "high": high, "verdict": verdict}


def _shortfall(found: Certificate, settings: Cascade) -> tuple[int | None, str]:
    """How many independent rows would be needed, and why these did not do."""
    rows, bound = len(found.planning) + len(found.certifying), (settings.max_error, settings.confidence)
    more = "Raise data.eval_fraction, or add a source with `split: eval`."
    if (least := rows_needed(*bound)) is None:
        return None, "No likely number of rows certifies so low a max_error. Raise it."
    if rows < least:
        return least, (
            f"It has {rows:,} independent held-out rows, and needs at least {least:,} even if every answer "
            f"is right. {more}"
        )
    wrong, answered = found.certifying.count(found.candidates[found.start])
    tried = f"At the most promising thresholds, {wrong:,} of {answered:,} answers were wrong."
    if needed := answered and rows_needed(*bound, wrong / answered, answered / len(found.certifying)):
        needed = max(needed, rows + 1)
        return (
            needed,
            f"{tried} At that rate it needs about {needed:,} independent rows, and has {rows:,}. {more}",
        )
    return None, f"{tried} At that rate no number of rows would do. Train better tiers, or raise max_error."


def _notes(held_out: int, left_out: Mapping[str, int], tests: Json, starts: Sequence[str]) -> Iterator[str]:
    for name, test in tests.items():
        if test["verdict"] == "above":
            yield f"On {name}, {test['error']:.1%} of the answers are wrong: the bound does not hold there."
    for start in starts:
        yield (
            f"{start} was made outside this config. If the held-out rows chose its checkpoint, or it was "
            "trained on them without a record, the bound does not hold."
        )
    why = {
        "not_scored_by_every_tier": "a tier was not scored on them (they were too long, of a source that it "
        "does not read, trained on by a model that it was made from, or outside evaluation.max_scored_rows)",
        "neither_right_nor_wrong": "a tier's answer is neither right nor wrong (none was generated, as "
        "beyond evaluation.max_generated_rows, or the row has no true label)",
        "same_group": "another row of their group counts, so the bound weighs each group the same",
    }
    for reason, count in (+Counter(left_out)).items():
        yield f"{count:,} of the {held_out:,} held-out rows are left out, since {why[reason]}."
