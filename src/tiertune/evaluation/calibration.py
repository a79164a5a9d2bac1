"""Whether a model is right as often as it is sure."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.intervals import exact_interval, independent_rows
from tiertune.evaluation.outcomes import Pair
from tiertune.files import Json

_BINS = 10


def calibration(pairs: Sequence[Pair], settings: Evaluation) -> Json | None:
    """Of the tuned model, on a label task."""
    pairs = [pair for pair in pairs if None not in (pair.label, pair.tuned.right, pair.tuned.confidence)]
    if not pairs:
        return None
    confidence, right = np.array([(pair.tuned.confidence, pair.tuned.right) for pair in pairs], float).T
    groups, numbers = np.array([pair.group for pair in pairs]), np.minimum(confidence * _BINS // 1, _BINS - 1)
    bins = []
    for number in np.unique(numbers).tolist():
        inside = numbers == number
        accuracy = float(right[inside].mean())
        bins.append(
            {
                "from": number / _BINS,
                "to": (number + 1) / _BINS,
                "rows": int(inside.sum()),
                "confidence": float(confidence[inside].mean()),
                "accuracy": accuracy,
                **asdict(exact_interval(accuracy, independent_rows(groups[inside].tolist()))),
            }
        )
    is_read = settings.label and not settings.label.choices and pairs[0].tuned.answer is not None
    return {
        "of": "answer" if is_read else "label",
        "rows": len(pairs),
        "ece": sum(one["rows"] * abs(one["accuracy"] - one["confidence"]) for one in bins) / len(pairs),
        "brier": float(np.square(confidence - right).mean()),
        "bins": bins,
    }
