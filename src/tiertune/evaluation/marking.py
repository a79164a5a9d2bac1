"""Holds each model's answers to the references. No model runs here, so a new metric reruns none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tiertune.config.evaluation import ALL_FIELDS, Evaluation
from tiertune.evaluation.json_fields import Fields
from tiertune.evaluation.labels import with_labels
from tiertune.evaluation.metrics import exact_match
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.evaluation.own_metrics import OwnMetric
from tiertune.records import label_text


def mark(pairs: Sequence[Pair], settings: Evaluation, task: str) -> list[Pair]:
    """The pairs with their labels, `scores` and `right`, anew if they were marked before."""
    if settings.label and task != "classification":
        pairs = with_labels(pairs, settings.label)
    fields = Fields.among((pair.reference for pair in pairs), settings.json_fields)
    own = [OwnMetric.load(name, *place) for name, place in settings.metric_functions.items()]

    def marked(pair: Pair, outcome: Outcome) -> Outcome:
        answer, scores = outcome.answer, {}
        if answer is not None and settings.json_fields:
            scores = fields.scores(answer, pair.reference)
        if task == "classification" and outcome.label is not None:
            answer = label_text(outcome.label)
        if answer is not None and pair.reference is not None:
            scores |= {metric.name: metric.score(answer, pair.reference, pair.id) for metric in own}
        outcome = replace(outcome, scores=scores)
        return replace(outcome, right=is_right(pair, outcome, settings))

    return [pair.with_each(partial(marked, pair)) for pair in pairs]


def is_right(pair: Pair, outcome: Outcome, settings: Evaluation) -> bool | None:
    """By the label where the task has one, else by all the JSON fields, else by the exact text.

    None where the model was not asked, the reference does not allow it, or the answer is a number.
    """
    if not outcome.was_asked or isinstance(pair.label, float):
        return None
    if pair.label is not None:
        return outcome.label == pair.label
    if settings.label or outcome.answer is None:
        return None
    if settings.json_fields:
        return bool(outcome.scores[ALL_FIELDS]) if ALL_FIELDS in outcome.scores else None
    return bool(exact_match(outcome.answer, pair.reference or ""))
