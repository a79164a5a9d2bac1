"""A classifier that says yes or no to each class. An example has a label, 1 or 0, for each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tiertune.errors import UserError
from tiertune.examples import Example
from tiertune.objectives.classification import (
    Classification,
    answers,
    class_key,
    distinct_classes,
    label_list,
    refuse_unless_classes,
)
from tiertune.records import Label, Record

if TYPE_CHECKING:
    from torch import Tensor


class MultiLabel(Classification):
    def find_classes(self, records: Iterable[Record]) -> list[str]:
        given = [answer for _, answer in answers(records)]
        if all(label_list(answer) is None for answer in given):
            raise UserError(
                "`problem_type: multi_label` needs lists of labels, and no row has one. Write each row's "
                'labels as a JSON list, such as ["torn", "wet"].'
            )
        labels = [label for answer in given for label in _labels(answer)]
        classes = distinct_classes(labels)
        refuse_unless_classes(classes, max(len(given), len(labels)))
        return classes

    def labels_of(self, answer: str) -> Sequence[int]:
        present = set(map(class_key, _labels(answer)))
        return [key in present for key in self.numbers]

    def reference(self, answer: str) -> Label:
        given = {class_key(label): label for label in _labels(answer)}
        known = [name for name in self.classes if class_key(name) in given]
        return known + sorted(label for key, label in given.items() if key not in self.numbers)

    def truth(self, example: Example) -> Label:
        return self.prediction(example.labels.tolist())

    def prediction(self, logits: Sequence[float]) -> Label:
        return [name for name, logit in zip(self.classes, logits, strict=True) if logit > 0]

    def confidence(self, logits: Sequence[float]) -> float:
        """That of every yes and every no together."""
        return float(np.exp(-np.logaddexp(0, -np.abs(logits)).sum()))

    def token_losses(self, logits: Tensor, targets: Tensor, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        from torch.nn.functional import binary_cross_entropy_with_logits

        losses = binary_cross_entropy_with_logits(logits[:, 0], targets.float(), reduction="none")
        return losses, (logits[:, 0] > 0) == targets


OBJECTIVE = MultiLabel


def _labels(answer: str) -> list[str]:
    listed = label_list(answer)
    return [answer] if listed is None else listed
