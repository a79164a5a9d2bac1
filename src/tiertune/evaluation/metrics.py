"""The metrics. Each is a function of counts that add up over rows, so that all are resampled alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import CHRF

from tiertune.config.evaluation import ALL_FIELDS, FRACTIONS
from tiertune.evaluation.intervals import Array, Difference, paired_difference
from tiertune.evaluation.labels import is_labelled
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.records import Label

Counts = Callable[[Pair, Outcome], Sequence[float]]

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_LOOP_REPEATS = 3
_LOOP_CHARACTERS = 40
_LARGEST_EXPONENT = 700


class _AnyScript:
    """ROUGE's own tokenizer keeps only a-z and 0-9, and would score any Greek or Chinese answer zero."""

    @staticmethod
    def tokenize(text: str) -> list[str]:
        return _WORD.findall(text.lower())


_ROUGE = RougeScorer(["rougeL"], tokenizer=_AnyScript())
_CHRF = CHRF()


# Each row is scored once overall and once within its source, and these two are the costly ones.
@lru_cache(maxsize=2**14)
def rouge_l(answer: str, reference: str) -> float:
    return float(_ROUGE.score(reference, answer)["rougeL"].fmeasure)


@lru_cache(maxsize=2**14)
def chrf(answer: str, reference: str) -> float:
    return float(_CHRF.sentence_score(answer, [reference]).score) / 100


def exact_match(answer: str, reference: str) -> float:
    return answer.split() == reference.split()


def length_difference(answer: str, reference: str) -> float:
    return abs(len(answer.split()) - len(reference.split()))


def ends_in_a_loop(text: str) -> bool:
    """Whether the text ends with the same stretch three times or more, over at least 40 characters."""
    for period in range(1, len(text) // _LOOP_REPEATS + 1):
        tail = text[-max(_LOOP_REPEATS * period, _LOOP_CHARACTERS) :]
        if len(tail) >= _LOOP_CHARACTERS and tail[period:] == tail[:-period]:
            return True
    return False


def ratio(totals: Array) -> Array:
    return totals[..., 0] / totals[..., 1]


def _perplexity(totals: Array) -> Array:
    return np.exp(np.minimum(ratio(totals), _LARGEST_EXPONENT))


def _macro_f1(totals: Array) -> Array:
    hits, given, actual = np.split(totals, 3, axis=-1)
    f1 = 2 * hits / np.maximum(given + actual, 1)
    return np.asarray(f1.sum(axis=-1) / np.maximum(np.count_nonzero(actual, axis=-1), 1))


def _micro_f1(totals: Array) -> Array:
    return 2 * totals[..., 0] / np.maximum(totals[..., 1], 1)


def _root(totals: Array) -> Array:
    return np.sqrt(ratio(totals))


def _r2(totals: Array) -> Array:
    """Zero where the true numbers are all the same."""
    errors, rows, sums, squares = np.moveaxis(totals, -1, 0)
    spread = squares - sums**2 / rows
    return np.asarray(1 - np.divide(errors, spread, np.ones_like(errors), where=spread > 1e-12 * squares))


@dataclass(frozen=True)
class Metric:
    counts: Counts
    applies: Callable[[Pair], bool] = lambda pair: True
    value: Callable[[Array], Array] = ratio
    higher_is_better: bool | None = True

    def compare(self, pairs: Sequence[Pair], seed: int, *, is_fraction: bool = False) -> Difference | None:
        """None where the metric applies to none of the rows."""
        pairs = list(filter(self.applies, pairs))
        if not pairs:
            return None
        base = np.array([self.counts(pair, pair.base) for pair in pairs], dtype=np.float64)
        tuned = np.array([self.counts(pair, pair.tuned) for pair in pairs], dtype=np.float64)
        groups = [pair.group for pair in pairs]
        return paired_difference(
            base,
            tuned,
            groups,
            self.value,
            higher_is_better=self.higher_is_better,
            seed=seed,
            is_fraction=is_fraction,
        )


def _was_answered(pair: Pair) -> bool:
    return pair.base.answer is not None and pair.tuned.answer is not None


def _of_text(score: Callable[[str, str], float]) -> Counts:
    return lambda pair, outcome: (score(outcome.answer or "", pair.reference or ""), 1)


def _by_class(classes: Sequence[str]) -> Counts:
    def counts(pair: Pair, outcome: Outcome) -> list[float]:
        given, actual = (
            [name in _listed(label) for name in classes] for label in (outcome.label, pair.label)
        )
        return [*map(min, given, actual), *given, *actual]

    return counts


def _listed(label: Label | None) -> list[str]:
    return label if isinstance(label, list) else [label] if isinstance(label, str) else []


def _overlap(pair: Pair, outcome: Outcome) -> tuple[float, float]:
    given, actual = _listed(outcome.label), _listed(pair.label)
    return len({*given} & {*actual}), len(given) + len(actual)


def _all_give(kind: type) -> Callable[[Pair], bool]:
    return lambda pair: all(isinstance(each.label, kind) for each in (pair, pair.base, pair.tuned))


def _of_numbers(counts: Callable[[Any, Any], Sequence[float]], **options: Any) -> Metric:
    """`counts` takes the given number and the true one."""
    return Metric(lambda pair, outcome: counts(outcome.label, pair.label), _all_give(float), **options)


def _of_pairs(value: Callable[[Any], float]) -> Metric:
    def applies(pair: Pair) -> bool:
        return pair.base.margin is not None and pair.tuned.margin is not None

    return Metric(lambda _, outcome: (value(outcome), 1), applies)


def _won(lead: float) -> float:
    """A tie counts half."""
    return float(np.sign(lead) + 1) / 2


def _has_loss(pair: Pair) -> bool:
    return pair.base.trained_tokens > 0 and pair.tuned.trained_tokens > 0


def _has_tokens(pair: Pair) -> bool:
    return _has_loss(pair) and isinstance(pair.tuned.label, str | None)


def _of_scores(name: str) -> Metric:
    def applies(pair: Pair) -> bool:
        sides = (pair.base, pair.tuned)
        return all(name in side.scores for side in sides) and (
            _was_answered(pair) or pair.tuned.answer is None
        )

    return Metric(lambda _, outcome: (outcome.scores[name], 1), applies)


def _looped(pair: Pair, outcome: Outcome) -> tuple[float, float]:
    return not outcome.stopped and ends_in_a_loop(outcome.answer or ""), 1


LOSS = Metric(
    lambda _, outcome: (outcome.loss_sum, outcome.trained_tokens), _has_loss, higher_is_better=False
)


MAIN_METRICS = ("preference_accuracy", "accuracy", ALL_FIELDS, "mae", "loss")
"""The first of these that a report has gives its verdict."""

PER_TOKEN = ("loss", "perplexity", "token_accuracy")
"""These compare two models only if both split the answers into the same tokens."""


def compare(pairs: Sequence[Pair], seed: int) -> dict[str, Difference]:
    """Every metric that these rows allow, in the order that reports show them."""
    scores = _scores(pairs)
    fractions = {*FRACTIONS, *dict(scores)} - {name for name, score in scores if not 0 <= score <= 1}
    metrics = metrics_for(pairs).items()
    found = {name: one.compare(pairs, seed, is_fraction=name in fractions) for name, one in metrics}
    return {name: difference for name, difference in found.items() if difference}


def _scores(pairs: Sequence[Pair]) -> list[tuple[str, float]]:
    return [score for pair in pairs for side in (pair.base, pair.tuned) for score in side.scores.items()]


def metrics_for(pairs: Sequence[Pair]) -> dict[str, Metric]:
    def has_classes(pair: Pair) -> bool:
        return is_labelled(pair) or _all_give(list)(pair)

    classes = sorted({name for pair in filter(has_classes, pairs) for name in _listed(pair.label)})
    scored = {name: _of_scores(name) for name in dict(_scores(pairs))}
    return {
        "preference_accuracy": _of_pairs(lambda outcome: _won(outcome.margin)),
        "preference_margin": _of_pairs(lambda outcome: outcome.margin),
        "ranking_accuracy": _of_pairs(lambda outcome: _won(outcome.rejected_loss_sum - outcome.loss_sum)),
        "accuracy": Metric(lambda pair, outcome: (outcome.label == pair.label, 1), has_classes),
        "macro_f1": Metric(_by_class(classes), has_classes, _macro_f1),
        "micro_f1": Metric(_overlap, _all_give(list), _micro_f1),
        "mae": _of_numbers(lambda given, true: (abs(given - true), 1), higher_is_better=False),
        "rmse": _of_numbers(
            lambda given, true: ((given - true) ** 2, 1), value=_root, higher_is_better=False
        ),
        "r2": _of_numbers(lambda given, true: ((given - true) ** 2, 1, true, true**2), value=_r2),
        **scored,
        "loss": LOSS,
        "perplexity": Metric(LOSS.counts, _has_tokens, _perplexity, higher_is_better=False),
        "token_accuracy": Metric(lambda _, each: (each.correct_tokens, each.trained_tokens), _has_tokens),
        "exact_match": Metric(_of_text(exact_match), _was_answered),
        "rouge_l": Metric(_of_text(rouge_l), _was_answered),
        "chrf": Metric(_of_text(chrf), _was_answered),
        "length_difference": Metric(_of_text(length_difference), _was_answered, higher_is_better=False),
        "answer_length": Metric(
            _of_text(lambda answer, _: len(answer.split())),
            lambda pair: _was_answered(pair) and pair.tuned.margin is not None,
            higher_is_better=None,
        ),
        "stop_rate": Metric(lambda _, outcome: (bool(outcome.stopped), 1), _was_answered),
        "loop_rate": Metric(_looped, _was_answered, higher_is_better=False),
    }
