"""The tokens that a base model has no row for, or a row that it never learnt. An adapter must train those."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiertune.errors import UserError
from tiertune.examples import UNTRAINED_TOKENS, Encoding, Examples
from tiertune.files import write_json
from tiertune.logs import NOTICE
from tiertune.modeling.prompts import Prompts
from tiertune.modeling.weight_files import unpickled, weight_files
from tiertune.tokens.base_model import text_config

log = logging.getLogger(__name__)

Rows = Callable[[list[int]], NDArray[np.float32]]

_SAMPLE = 4096
# SmolLM2-135M's ChatML markers are 0.02 and 0.03 from an unused token, and 0.17 and 0.2 once it is tuned.
_ALIKE = 0.07
_ZERO = 1e-3
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def fit_embeddings(model_folder: Path, prompts: Prompts, encoding: Encoding, build: Path) -> Encoding:
    """`encoding` with the size that the embeddings need. Untrained tokens are listed in the build."""
    config, tokenizer = text_config(model_folder), prompts.tokenizer
    if not (size := config.get("vocab_size")):
        return encoding
    trained_on, held_out = (
        set(Examples(build / split).token_counts(with_targets=encoding.task == "seq2seq"))
        for split in ("train", "eval")
    )
    names = {number: name for name, number in tokenizer.get_vocab().items()}
    # No text gives a control token, so one that the template does not write needs no row.
    possible = names.keys() - prompts.text.control_tokens.values()
    untrained: set[int] = set()
    if max(possible | trained_on | held_out | {encoding.pad_token_id}) >= size:
        encoding = replace(encoding, vocabulary_size=max(names) + 1)
        untrained = {number for number in names if number >= size}
        log.log(
            NOTICE, "The embeddings grow from %d rows to the tokenizer's %d.", size, encoding.vocabulary_size
        )

    added = {number for number in tokenizer.added_tokens_decoder if number < size}
    peers = sorted(added | (set(range(size)) - names.keys()))[-_SAMPLE:]
    # The pad token's row is zero on purpose, and the unknown token has no meaning to learn.
    unlearnable = {config.get("pad_token_id"), tokenizer.unk_token_id}
    if prompts.images and Examples(build / "train").images:
        unlearnable.add(prompts.images.token_id)  # The tower's features take the place of its row.
    if used := sorted((added & trained_on) - unlearnable):
        for rows in _matrices(model_folder, size):
            untrained.update(_never_learnt(rows, size, used, peers))
    if untrained:
        tokens = {names[number]: number for number in sorted(untrained)}
        write_json(build / UNTRAINED_TOKENS, {"format_version": 1, "tokens": tokens})
        listed = " ".join(list(tokens)[:8]) + (" ..." if len(tokens) > 8 else "")
        log.log(
            NOTICE,
            "The model never learnt %d tokens, so their embeddings are trained: %s",
            len(tokens),
            listed,
        )
    return encoding


def _never_learnt(rows: Rows, size: int, used: list[int], peers: list[int]) -> Iterator[int]:
    """Rows that no text reached are zero, or the mean that a resize gave them, or have drifted together."""
    sample = rows(np.linspace(0, size - 1, min(size, _SAMPLE)).round().astype(int).tolist())
    mean = sample.mean(0, keepdims=True)
    spread, others = np.median(np.linalg.norm(sample - mean, axis=1)), np.concatenate([rows(peers), mean])
    for token, row in zip(used, rows(used), strict=True):
        distances, length = np.linalg.norm(others - row, axis=1), np.linalg.norm(row)
        nearest = distances[np.array([*peers, -1]) != token].min()
        # A norm layer tells short rows apart as well as long ones.
        if length < _ZERO * spread or nearest < _ALIKE * min(spread, length):
            yield token


def _matrices(folder: Path, size: int) -> Iterator[Rows]:
    """The stored matrices with a row for each token: the embeddings and the output layer."""
    for path in weight_files(folder):
        try:
            found = _pickled(path, size) if path.suffix == ".bin" else _mapped(path, size)
        except (ValueError, KeyError, RuntimeError, OverflowError, MemoryError, UnpicklingError):
            raise UserError(f"The weights in {path} cannot be read. Fetch the model again.") from None
        yield from found


def _mapped(path: Path, size: int) -> list[Rows]:
    """Without torch, the safetensors library cannot read bf16."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, path.stat().st_size)))
    header.pop("__metadata__", None)
    return [
        partial(_widened, np.memmap(path, dtype, "r", 8 + length + entry["data_offsets"][0], tuple(shape)))
        for entry in header.values()
        if len(shape := entry["shape"]) == 2
        and shape[0] == size
        and (dtype := _STORED_AS.get(entry["dtype"]))
    ]


def _widened(matrix: NDArray[Any], rows: list[int]) -> NDArray[np.float32]:
    picked = np.asarray(matrix[rows])
    return (
        (picked.astype(np.uint32) << 16).view(np.float32) if picked.dtype.kind == "u" else picked.astype("f4")
    )


def _pickled(path: Path, size: int) -> list[Rows]:
    matrices = (tensor for tensor in unpickled(path).values() if tensor.ndim == 2 and len(tensor) == size)
    return [partial(_widened, matrix.detach().float().numpy()) for matrix in matrices]
