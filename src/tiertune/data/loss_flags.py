"""How other trainers mark a turn, or a part of one, as not to be learned."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from tiertune.data.fields import as_text, is_blank
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.usage import Fields

_WEIGHTS = (
    *("weight", "lossweight", "lossscale"),
    *("loss", "train", "training", "trainable", "lossmask", "steplossmask", "computeloss"),
)
_FLAGS = frozenset((*_WEIGHTS, "masked", "mask"))
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MAX_WEIGHT = 1e6


def loss_weight(fields: Fields, default: float) -> float:
    """The product of its flags, or `default` if it has none."""
    if _FLAGS.isdisjoint(fields.keys):
        return default
    if not is_blank(fields.peek("mask")):
        raise Rejected(Reason.MALFORMED_CHAT, "`mask` may mean train or do not train. Write `train` instead")
    weight = None
    for name in (*_WEIGHTS, "masked"):
        if not is_blank(value := fields.take(name)):
            number = _number(as_text(value), name)
            weight = (1.0 if weight is None else weight) * (float(not number) if name == "masked" else number)
    return default if weight is None else weight


def span_weights(spans: list[Any], length: int) -> list[float]:
    """Axolotl's flags on ranges of characters, each with its last one. What they do not cover is left out."""
    try:
        covered = sum(span["end_offset"] - span["begin_offset"] + 1 for span in spans)
    except (TypeError, KeyError):
        raise Rejected(Reason.MALFORMED_CHAT, "a flagged span lacks its offsets") from None
    return [loss_weight(Fields(span), 1.0) for span in spans] + [0.0] * (covered < length)


def one_weight(weights: Collection[float]) -> float:
    """The weight of an answer whose pieces have these."""
    if len(set(weights)) > 1:
        raise Rejected(Reason.PARTLY_TRAINED, "a loss flag must hold for a whole answer")
    return next(iter(weights))


def _number(text: str, name: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(_WORDS.get(text.strip().lower(), text))) <= _MAX_WEIGHT:
            return number
    raise Rejected(Reason.MALFORMED_CHAT, f"a turn's {name} flag is not true, false or a weight from 0 up")
