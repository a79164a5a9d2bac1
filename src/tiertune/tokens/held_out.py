"""Rows to examples for a model that is already trained, so that they can decide nothing about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tiertune.errors import UserError
from tiertune.examples import Example, Examples, write_examples
from tiertune.records import Record
from tiertune.tokens.base_model import last_position
from tiertune.tokens.encoder import Encoder


@dataclass(frozen=True)
class HeldOut:
    """`dropped` and `cut` give the reason for each row, by its id."""

    examples: Examples
    dropped: dict[str, str]
    cut: dict[str, str]


def encode_held_out(records: Iterable[Record], encoder: Encoder, model_folder: Path, folder: Path) -> HeldOut:
    """What would stop `encode` only drops the row: it is too late to change the model."""
    examples: list[Example] = []
    dropped, cut, limit = {}, {}, last_position(model_folder)
    for record in records:
        try:
            row = encoder.encode(record)
        except UserError as error:
            dropped[record.id] = str(error)
            continue
        longest = max(len(example.input_ids) for example in row.examples)
        if limit and longest > limit:
            dropped[record.id] = f"too long: {longest} tokens, and the model has room for {limit}"
            continue
        examples += row.examples
        if row.cut:
            cut[record.id] = row.cut
    write_examples(folder, examples)
    return HeldOut(Examples(folder), dropped, cut)
