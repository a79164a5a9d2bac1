"""The tasks without a chat template: the turns before a row's last answer are the input."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import orjson

from tiertune.errors import UserError
from tiertune.examples import Example
from tiertune.modeling.prompts import Prompts, Unencodable, last_answer
from tiertune.records import Record

log = logging.getLogger(__name__)

_FEW_CLASSES = 20
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_SCORES = (
    "The answers look like scores, and `problem_type: regression` is not supported yet. Round them to a few "
    "grades, or have a chat model write them under `task: chat`."
)


def seq2seq_example(record: Record, prompts: Prompts) -> Example:
    target = prompts.text.ids(prompts.text.escape(_answer(record)), framed=True)
    if target[-1:] != [prompts.text.eos_id]:
        target.append(prompts.text.eos_id)
    return _example(record, prompts, target)


def classification_example(record: Record, prompts: Prompts, classes: Mapping[str, int]) -> Example:
    return _example(record, prompts, [classes[class_key(_answer(record))]])


def class_key(answer: str) -> str:
    """`1` and `1.0` are one class. `007` and `7` are two, as codes are."""
    label = answer.strip()
    is_decimal = "." in label and _NUMBER.fullmatch(label) and "e" not in label.lower()
    return label.rstrip("0").removesuffix(".") if is_decimal else label


def find_classes(records: Iterable[Record]) -> list[str]:
    """The distinct answers, sorted. Given the whole corpus, a row's class number ignores the split."""
    spellings: defaultdict[str, set[str]] = defaultdict(set)
    rows = 0
    for record in records:
        try:
            label = _answer(record).strip()
        except Unencodable:
            continue
        _refuse_list(label, record)
        spellings[class_key(label)].add(label)
        rows += 1
    classes = sorted(min(labels, key=len) for labels in spellings.values())
    numeric = all(_NUMBER.fullmatch(label) for label in classes)
    if len(classes) < 2 or len(classes) > max(_FEW_CLASSES, rows // 2):
        way_out = "Point the sources' `response` at the label alone."
        raise UserError(
            f"Under `task: classification` an answer's text is its class, and the corpus has {len(classes)} "
            f"different answers in {rows} rows. {_SCORES if numeric and len(classes) > 1 else way_out}"
        )
    if numeric and any("." in key for key in spellings):
        log.warning("Each of %d numbers is a class of its own, in no order. %s", len(classes), _SCORES)
    if merged := [" and ".join(sorted(labels)) for labels in spellings.values() if len(labels) > 1]:
        log.warning("Equal numbers are one class: %s.", "; ".join(sorted(merged)))
    return classes


def _refuse_list(label: str, record: Record) -> None:
    with suppress(orjson.JSONDecodeError):
        if label.startswith("[") and isinstance(orjson.loads(label), list):
            raise UserError(
                f"Row {record.id} of source '{record.source}' has a list of labels. `task: classification` "
                "gives a row one class, and `problem_type: multi_label` is not supported yet. Under "
                "`task: chat` a chat model learns to write the list."
            )


def _answer(record: Record) -> str:
    if record.tools or any(message.get("tool_calls") for message in record.messages or ()):
        raise UserError(
            "Tool calls need `task: chat`. Change the task, or leave these rows out of the corpus."
        )
    return last_answer(record)[1]["content"]


def _example(record: Record, prompts: Prompts, labels: list[int]) -> Example:
    ids = prompts.text.ids(prompts.joined(last_answer(record)[0]), framed=True)
    return Example(
        record.id, np.array(ids, np.int32), np.array(labels, np.int32), np.ones(len(labels), np.float32)
    )
