"""Label tasks: a verdict, a stage or a class for each row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from tiertune.config.evaluation import Label
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.files import Json


@dataclass(frozen=True, slots=True)
class LabelScores:
    """`confusion` has a line for each true class, and a last column for any other label or none."""

    accuracy: float
    macro_f1: float
    confusion: list[list[int]]


def find_label(pattern: str, text: str | None) -> str | None:
    matches = re.findall(pattern, text or "", re.IGNORECASE)
    return (matches[-1].strip() or None) if matches else None


def with_labels(pairs: Sequence[Pair], task: Label) -> list[Pair]:
    """Give each row its true label and each model's. Labels that differ only in case get one spelling."""
    spellings = {choice.strip().casefold(): choice.strip() for choice in task.choices or ()}

    def spelt(label: str | None) -> str | None:
        return spellings.setdefault(label.strip().casefold(), label.strip()) if label else None

    def answered(outcome: Outcome) -> Outcome:
        label = str(outcome.label or "") if task.choices else find_label(task.pattern, outcome.answer)
        return replace(outcome, label=spelt(label))

    truths = [spelt(find_label(task.pattern, pair.reference)) for pair in pairs]
    return [replace(pair, label=truth).with_each(answered) for pair, truth in zip(pairs, truths, strict=True)]


def is_labelled(pair: Pair) -> bool:
    """Whether the row has one true label and the models were asked for one. An answer without is wrong."""
    return isinstance(pair.label, str) and pair.base.was_asked and pair.tuned.was_asked


def score_labels(truths: Sequence[str], given: Sequence[object]) -> LabelScores:
    """Macro-F1 is over the classes among `truths`, so that both models are judged on the same ones."""
    numbers: dict[object, int] = {name: number for number, name in enumerate(sorted(set(truths)))}
    classes, other = list(numbers.values()), len(numbers)
    actual, predicted = ([numbers.get(label, other) for label in side] for side in (truths, given))
    return LabelScores(
        float(accuracy_score(actual, predicted)),
        float(f1_score(actual, predicted, labels=classes, average="macro", zero_division=0)),
        confusion_matrix(actual, predicted, labels=[*classes, other])[:-1].tolist(),
    )


def describe_labels(pairs: Sequence[Pair]) -> Json | None:
    """The confusion matrices, and what always giving the commonest label would score."""
    pairs = list(filter(is_labelled, pairs))
    if not pairs:
        return None
    truths = [str(pair.label) for pair in pairs]
    [(commonest, _)] = Counter(sorted(truths)).most_common(1)
    majority = score_labels(truths, [commonest] * len(truths))
    return {
        "classes": sorted(set(truths)),
        "majority": {"label": commonest, "accuracy": majority.accuracy, "macro_f1": majority.macro_f1},
        "confusion": {
            "base": score_labels(truths, [pair.base.label for pair in pairs]).confusion,
            "tuned": score_labels(truths, [pair.tuned.label for pair in pairs]).confusion,
        },
    }
