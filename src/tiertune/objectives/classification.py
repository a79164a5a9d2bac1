"""A classifier that gives each row one class: the text of its last answer."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import orjson

from tiertune.errors import UserError
from tiertune.examples import IGNORED, Example
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.objectives.base import Decode, Objective, Segment, plain_answer, without_template
from tiertune.records import Label, Record, label_text

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FEW_CLASSES = 20
_SCORES = "The answers look like scores. To predict them as numbers, set `problem_type: regression`."


class Classification(Objective):
    def find_classes(self, records: Iterable[Record]) -> list[str]:
        labels = []
        for record, answer in answers(records):
            if label_list(answer) is not None:
                raise UserError(
                    f"Row {record.id} of source '{record.source}' has a list of labels, and this tier gives "
                    "a row one class. Set `problem_type: multi_label`."
                )
            labels.append(answer)
        classes = distinct_classes(labels)
        numeric = len(classes) > 1 and all(map(NUMBER.fullmatch, classes))
        refuse_unless_classes(classes, len(labels), _SCORES if numeric else None)
        if numeric and any("." in class_key(name) for name in classes):
            log.warning("Each of %d numbers is a class of its own, in no order. %s", len(classes), _SCORES)
        return classes

    def examples(self, record: Record, prompts: Prompts) -> list[Example]:
        return [without_template(record, prompts, self.labels_of(plain_answer(record).strip()))]

    def labels_of(self, answer: str) -> Sequence[int]:
        """A test row may have a class that the model lacks. It then has no loss, and cannot be right."""
        return [self.numbers.get(class_key(answer), IGNORED)]

    def has_target(self, example: Example) -> bool:
        return True

    def reference(self, answer: str) -> Label:
        """A row's true label, spelt as the model would spell it."""
        number = self.numbers.get(class_key(answer))
        return answer if number is None else self.classes[number]

    def truth(self, example: Example) -> Label:
        return self.classes[int(example.labels[0])]

    def prediction(self, logits: Sequence[float]) -> Label:
        return self.classes[int(np.argmax(logits))]

    def confidence(self, logits: Sequence[float]) -> float | None:
        """The probability that the model gives to its `prediction`."""
        return float(1 / np.exp(np.array(logits) - max(logits)).sum())

    def segments(self, example: Example, decode: Decode) -> list[Segment]:
        return [
            Segment(decode(example.input_ids.tolist()), False),
            Segment(label_text(self.truth(example)), True),
        ]

    def excerpt(self, example: Example, length: int) -> Example:
        """Some classifiers read the token that ends the text."""
        return replace(example, input_ids=np.r_[example.input_ids[:-1][: length - 1], example.input_ids[-1]])

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {class_key(name): number for number, name in enumerate(self.classes)}


OBJECTIVE = Classification


def answers(records: Iterable[Record]) -> Iterator[tuple[Record, str]]:
    for record in records:
        with suppress(Unencodable):
            yield record, plain_answer(record).strip()


def label_list(answer: str) -> list[str] | None:
    with suppress(orjson.JSONDecodeError):
        if answer.startswith("["):
            return [str(label).strip() for label in orjson.loads(answer)]
    return None


def class_key(label: str) -> str:
    """`1` and `1.0` are one class. `007` and `7` are two, as codes are."""
    is_decimal = "." in label and NUMBER.fullmatch(label) and "e" not in label.lower()
    return label.rstrip("0").removesuffix(".") if is_decimal else label


def distinct_classes(labels: Iterable[str]) -> list[str]:
    spellings: defaultdict[str, set[str]] = defaultdict(set)
    for label in labels:
        spellings[class_key(label)].add(label)
    if merged := [" and ".join(sorted(equal)) for equal in spellings.values() if len(equal) > 1]:
        log.warning("Equal numbers are one class: %s.", "; ".join(sorted(merged)))
    return sorted(min(equal, key=len) for equal in spellings.values())


def refuse_unless_classes(classes: Sequence[str], uses: int, way_out: str | None = None) -> None:
    if len(classes) < 2 or len(classes) > max(_FEW_CLASSES, uses // 2):
        way_out = way_out or "Point the sources' `response` at the label alone."
        raise UserError(
            f"Under `task: classification` an answer's text is its class, and the corpus has {len(classes)} "
            f"different answers in {uses} rows. {way_out}"
        )
