"""Both sides of the corpus to examples on disk, on every core, with an account of every row."""

import logging
import os
import pickle
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from tiertune.chain.cores import on_cores
from tiertune.errors import UserError
from tiertune.examples import (
    Example,
    Examples,
    Image,
    append_serialized,
    serialized,
    store_images,
    write_examples,
)
from tiertune.files import Json
from tiertune.modeling.prompts import Unencodable
from tiertune.records import Record, Split
from tiertune.startup import collect_garbage_rarely
from tiertune.tokens.encoder import Encoder

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 15
_BLOCK_BYTES = 2**17


@dataclass
class Account:
    """What became of the rows of a split. `rows` counts those that gave examples."""

    split: Split
    folder: Path
    rows: int = 0
    answers: int = 0
    answers_with_reasoning: int = 0
    dropped: list[Json] = field(default_factory=list)
    cut: list[Json] = field(default_factory=list)
    images: dict[Path, Image] = field(default_factory=dict)

    def add(self, other: "Account") -> None:
        self.rows += other.rows
        self.answers += other.answers
        self.answers_with_reasoning += other.answers_with_reasoning
        self.dropped += other.dropped
        self.cut += other.cut
        self.images |= other.images

    def statistics(self) -> Json:
        examples = Examples(self.folder)
        lengths = examples.lengths if len(examples) else np.zeros(1, np.int64)
        quantiles = np.quantile(lengths, [0, 0.5, 0.95, 1], method="inverted_cdf").tolist()
        return {
            "rows": self.rows,
            "examples": len(examples),
            "tokens": int(lengths.sum()),
            "trained_tokens": int(examples.trained_tokens.sum()),
            "dropped": len(self.dropped),
            "cut": len(self.cut),
            "length": dict(zip(("min", "median", "p95", "max"), quantiles, strict=True)),
        } | ({"images": len(self.images)} if self.images else {})

    def reasons(self) -> str:
        """The commonest reasons for dropping, each with its first row."""
        kinds = [re.sub(r"\d+ tokens, and ", "", row["reason"]) for row in self.dropped]
        return "; ".join(
            f"{count} x {kind} (such as {self.dropped[kinds.index(kind)]['id']})"
            for kind, count in Counter(kinds).most_common(3)
        )


@dataclass(frozen=True)
class _Block:
    """Whole lines of a split's file."""

    split: Split
    file: Path
    start: int
    end: int


@dataclass(frozen=True)
class _Work:
    """An encoder holds megabytes of vocabulary, so a worker process reads it once, from `file`."""

    encoder: Encoder
    file: Path

    def __reduce__(self) -> tuple[Any, tuple[Path]]:
        if not self.file.exists():
            self.file.write_bytes(pickle.dumps(self.encoder))
        return _work_from, (self.file,)

    def __call__(self, block: _Block) -> tuple[Account, dict[str, bytes]]:
        with block.file.open("rb") as file:
            file.seek(block.start)
            lines = file.read(block.end - block.start).splitlines()
        account, examples = Account(block.split, Path()), []
        for line in lines:
            if self.encoder.prompts.settings.reads((record := Record(**orjson.loads(line))).source):
                examples += _examples(record, self.encoder, account)
        return account, serialized(examples)


@cache
def _work_from(file: Path) -> _Work:
    # Every core has a process already.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    collect_garbage_rarely()
    return _Work(pickle.loads(file.read_bytes()), file)


def encode_splits(files: Mapping[Split, Path], encoder: Encoder, build: Path) -> list[Account]:
    accounts = {split: Account(split, build / split) for split in files}
    for account in accounts.values():
        write_examples(account.folder, [])
    blocks = [block for split, file in files.items() for block in _blocks(split, file)]
    work, reported = _Work(encoder, build / "encoder.pickle"), time.monotonic()
    for part, content in on_cores(work, blocks):
        account = accounts[part.split]
        account.add(part)
        append_serialized(account.folder, content)
        store_images(account.folder, part.images.values())
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            log.info("%s: %s rows encoded so far", account.split, f"{account.rows:,}")
    work.file.unlink(missing_ok=True)
    _require_rows(accounts["train"])
    return list(accounts.values())


def _blocks(split: Split, path: Path) -> Iterator[_Block]:
    start, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while start < size:
            end = min(size, file.seek(start + _BLOCK_BYTES) + len(file.readline()))
            yield _Block(split, path, start, end)
            start = end


def _examples(record: Record, encoder: Encoder, account: Account) -> list[Example]:
    try:
        row = encoder.encode(record)
    except Unencodable as reason:
        account.dropped.append({"id": record.id, "reason": str(reason), "split": account.split})
        return []
    except UserError as error:
        raise UserError(f"Row {record.id} of source '{record.source}': {error}") from None
    answers = [
        message
        for message in record.messages or ()
        if message["role"] == "assistant" and message.get("weight", 1)
    ]
    account.rows += 1
    account.answers += len(answers)
    account.answers_with_reasoning += sum(bool(answer.get("reasoning_content")) for answer in answers)
    if record.images:
        account.images |= {image.file: image for example in row.examples for image in example.images}
    if row.cut:
        account.cut.append({"id": record.id, "reason": row.cut, "split": account.split})
    return row.examples


def _require_rows(train: Account) -> None:
    if train.rows:
        return
    if not train.dropped:
        raise UserError(
            "There is nothing to train on: results/data/train.jsonl has no row for this tier. "
            "Check `data`, and the tier's `sources`."
        )
    way_out = "Change the data or the tier"
    if too_long := [row["reason"] for row in train.dropped if "too long" in row["reason"]]:
        was_cut = any("before the cut" in reason for reason in too_long)
        way_out = "Raise that limit" if was_cut else "Raise that limit or set `overlong: cut`"
    raise UserError(
        f"There is nothing to train on: all {len(train.dropped)} training rows were dropped. "
        f"{train.reasons()}. {way_out}."
    )
