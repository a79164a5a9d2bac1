"""A classifier with one output, trained on the squared error. An example's label is a float32's bits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tiertune.examples import Example
from tiertune.modeling.criterion import Score
from tiertune.modeling.prompts import Unencodable
from tiertune.objectives.classification import Classification
from tiertune.records import Label, Record

if TYPE_CHECKING:
    from torch import Tensor

_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST = 1e18


class Regression(Classification):
    def find_classes(self, records: Iterable[Record]) -> list[str]:
        return ["value"]

    def labels_of(self, answer: str) -> Sequence[int]:
        if not _DECIMAL.fullmatch(answer):
            raise Unencodable("its answer is not a plain number, such as 2.25")
        if abs(float(answer)) > _LARGEST:
            raise Unencodable("its answer's square is too large for float32")
        return [int(np.float32(answer).view(np.int32))]

    def reference(self, answer: str) -> Label:
        return self.prediction([float(answer)])

    def truth(self, example: Example) -> Label:
        return self.prediction(example.labels.view(np.float32).tolist())

    def prediction(self, logits: Sequence[float]) -> Label:
        """With no more digits than tell one float32 from the next."""
        return float(str(np.float32(logits[0])))

    def confidence(self, logits: Sequence[float]) -> None:
        return None

    def token_losses(self, logits: Tensor, targets: Tensor, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        errors = logits[:, 0] - targets.int().view(logits.dtype)
        return errors.square(), errors == 0

    def metrics(self, group: Sequence[Example], scores: Sequence[Score]) -> dict[str, float]:
        return {"loss": scores[0].loss_sum}


OBJECTIVE = Regression
