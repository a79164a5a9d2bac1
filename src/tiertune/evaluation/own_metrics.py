"""The user's own metrics, from Python files."""

import math
import runpy
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from tiertune.errors import UserError


@dataclass(frozen=True)
class OwnMetric:
    name: str
    path: Path
    function: Callable[[str, str], Any]

    @classmethod
    def load(cls, name: str, path: Path, function: str) -> Self:
        try:
            found = runpy.run_path(str(path)).get(function)
        except (Exception, SystemExit) as error:
            raise UserError(
                f"evaluation.metrics.{name}: {_place(path, error)} raised {type(error).__name__}: {error}."
            ) from None
        if not callable(found):
            raise UserError(f"evaluation.metrics.{name}: {path} has no function '{function}'.")
        return cls(name, path, found)

    def score(self, answer: str, reference: str, row: str) -> float:
        """An error names the row and leaves out the exception's message, which may quote it."""
        try:
            value = self.function(answer, reference)
        except (Exception, SystemExit) as error:
            raise UserError(
                f"evaluation.metrics.{self.name}: {_place(self.path, error)} raised {type(error).__name__} "
                f"on row {row}. It must take an answer and a reference, and score any answer."
            ) from None
        is_number = isinstance(value, Real | Decimal | np.bool_)
        if not is_number or not math.isfinite(value):
            raise UserError(
                f"evaluation.metrics.{self.name} returned {value if is_number else type(value).__name__} "
                f"for row {row}. It must return a finite number."
            )
        return float(value)


def _place(path: Path, error: BaseException) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{path}, line {lines[-1]}," if lines else str(path)
