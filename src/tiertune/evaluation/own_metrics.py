"""The user's own metrics, from Python files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from tiertune.errors import UserError
from tiertune.user_code import load_function, what_raised


@dataclass(frozen=True)
class OwnMetric:
    name: str
    path: Path
    function: Callable[[str, str], Any]

    @classmethod
    def load(cls, name: str, path: Path, function: str) -> Self:
        return cls(name, path, load_function(f"evaluation.metrics.{name}", path, function))

    def score(self, answer: str, reference: str, row: str) -> float:
        """An error names the row and leaves out the exception's message, which may quote it."""
        try:
            value = self.function(answer, reference)
        except (Exception, SystemExit) as error:
            raise UserError(
                f"evaluation.metrics.{self.name}: {what_raised(self.path, error)} "
                f"on row {row}. It must take an answer and a reference, and score any answer."
            ) from None
        is_number = isinstance(value, Real | Decimal | np.bool_)
        if not is_number or not math.isfinite(value):
            raise UserError(
                f"evaluation.metrics.{self.name} returned {value if is_number else type(value).__name__} "
                f"for row {row}. It must return a finite number."
            )
        return float(value)
