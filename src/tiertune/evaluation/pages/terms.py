"""Each metric's one name, unit and meaning, for every page and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose

from tiertune.config.evaluation import ALL_FIELDS, FIELD, VALID_JSON

_MOST_DECIMALS = 8


@dataclass(frozen=True)
class Term:
    """`name` is as it stands inside a sentence. Without `decimals` the metric is a percentage."""

    name: str
    meaning: str
    decimals: int | None = None
    lower_is_better: bool = False
    keeps_case: bool = False

    @property
    def title(self) -> str:
        return self.name if self.keeps_case else self.name[0].upper() + self.name[1:]

    @property
    def is_percentage(self) -> bool:
        return self.decimals is None

    def figure(self, value: float | None, *, change: bool = False, limits: Sequence[float] = ()) -> str:
        """A value, or with `change` a difference. Rounding never makes it look like a limit, none or all."""
        if value is None:
            return "n/a"
        scale, decimals = (100, 1) if self.decimals is None else (1, self.decimals)
        landmarks = [*limits, 0, 1] if self.is_percentage else limits
        while decimals < _MOST_DECIMALS and any(
            round(scale * value, decimals) == round(scale * mark, decimals)
            and not isclose(value, mark, abs_tol=1e-9)
            for mark in landmarks
        ):
            decimals += 1
        form = ".2e" if abs(value) >= 1e6 else f",.{decimals}f"
        return self._signed(scale * value, form, change) + "%" * (self.is_percentage and not change)

    def limit(self, value: float, *, change: bool = False) -> str:
        text = self._signed(value * (100 if self.is_percentage else 1), ".10g", change)
        return text + "%" * (self.is_percentage and not change)

    def span(
        self, low: float | None, high: float | None, *, change: bool = False, limits: Sequence[float] = ()
    ) -> str:
        ends = (self.figure(end, change=change, limits=limits) for end in (low, high))
        return "no interval" if low is None else " to ".join(ends)

    @property
    def change_unit(self) -> str:
        return " points" if self.is_percentage else ""

    @staticmethod
    def _signed(value: float, form: str, change: bool) -> str:
        return f"{value:{'+' if change and abs(value) > 1e-9 else ''}z{form}}".replace("-", "\N{MINUS SIGN}")


_TERMS = {
    "accuracy": Term("accuracy", "Rows that got the right label."),
    "macro_f1": Term("macro-F1", "Balances misses and false alarms. A rare class counts as much as any."),
    "micro_f1": Term("micro-F1", "Balances missed and extra labels, over all labels together."),
    "mae": Term("mean absolute error", "The usual distance from the true number.", 3, True),
    "rmse": Term("root mean squared error", "The same distance, with more weight on large errors.", 3, True),
    "r2": Term("R²", "1 is perfect, and 0 is no better than always giving the mean.", 3),
    "preference_accuracy": Term("preference accuracy", "Pairs in which tuning favoured the better answer."),
    "preference_margin": Term("preference margin", "How far tuning favoured the better answer.", 3),
    "ranking_accuracy": Term("ranking accuracy", "Pairs in which the better answer is the likelier one."),
    "loss": Term("loss", "How far the model is from giving the reference answer. 0 is perfect.", 3, True),
    "perplexity": Term("perplexity", "Loss on another scale, where 1 is perfect.", 2, True),
    "token_accuracy": Term("token accuracy", "Word pieces of the reference that were the first guess."),
    "exact_match": Term("exact match", "Answers that are the reference, word for word."),
    "rouge_l": Term("ROUGE-L", "Words shared with the reference, in order. It does not check facts."),
    "chrf": Term("chrF", "Runs of letters shared with the reference.", keeps_case=True),
    "length_difference": Term("length difference", "Words more or fewer than the reference has.", 1, True),
    "answer_length": Term("answer length", "Words in an answer.", 1),
    "stop_rate": Term("stop rate", "Answers that ended by themselves, and were not cut off."),
    "loop_rate": Term("loop rate", "Answers that were cut off while repeating themselves.", None, True),
    "general_loss": Term("general loss", "Loss on unrelated text. A rise means forgetting.", 3, True),
    "memorisation": Term("memorisation", "How much more training rows are recited than others.", None, True),
    ALL_FIELDS: Term("all-fields accuracy", "Answers in which every JSON field is right."),
    VALID_JSON: Term("JSON validity", "Answers that a program can read as JSON."),
}
TITLES = {name: term.title for name, term in _TERMS.items()}


def term(metric: str) -> Term:
    if metric.startswith(FIELD):
        return Term(f"accuracy of {metric.removeprefix(FIELD)}", "Answers in which this JSON field is right.")
    own = Term(metric, "A benchmark or metric that the config names.", 3, keeps_case=True)
    return _TERMS.get(metric, own)
