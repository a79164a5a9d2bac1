"""Tokenized examples on disk: flat little-endian arrays, memory-mapped, the same bytes on any machine."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from tiertune.files import link_or_copy, read_json, read_jsonl, write_json

IGNORED = -100
"""The label of a token that is not trained on."""

UNTRAINED_TOKENS = "untrained_tokens.json"
"""In an encode build, only if there are any."""

_IMAGES, _IMAGE_PLACES, _PROCESSING = "images", "images.jsonl", "image_processing.json"
_COUNTED_AT_ONCE = 2**24
_COLUMNS = {"input_ids": "<i4", "labels": "<i4", "weights": "<f4"}


@dataclass(frozen=True, slots=True)
class Image:
    """A file that is named by its content, and the tokens from `start` to `end` that stand for it."""

    file: Path
    processing: str
    """The settings of the model's image processor, as JSON."""
    start: int
    end: int

    @property
    def tokens(self) -> int:
        return self.end - self.start


@dataclass(frozen=True, slots=True)
class Example:
    """One sequence to train on. A corpus row gives several where its template rewrites earlier turns.

    For chat, `labels` lines up with `input_ids`, unshifted, and its first entry is `IGNORED`. For
    seq2seq it holds the target's tokens, and for a classifier what its objective says. `weights` lines
    up with `labels`, and is zero exactly where the label is `IGNORED`.
    """

    id: str
    input_ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    weights: NDArray[np.float32]
    scores: NDArray[np.float32] | None = None
    """What a teacher or a reference model gave: a row for each trained token."""
    images: tuple[Image, ...] = ()

    @property
    def trained_tokens(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORED))


@dataclass(frozen=True, slots=True)
class Encoding:
    """What a model needs to know about a tier's tokens: `encoding.json`, beside the examples."""

    task: Literal["chat", "seq2seq", "classification"]
    pad_token_id: int
    stop_token_ids: list[int]
    classes: list[str]
    format_version: int = 1
    vocabulary_size: int | None = None
    """Set where the tokenizer has outgrown the model's embeddings, which then grow to this many rows."""
    experts: int | None = None
    """Set for a mixture of experts."""
    problem_type: Literal["multi_label", "regression"] | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_json(path))

    def write(self, path: Path) -> None:
        """These bytes are in training's key, so a field that says nothing of this model is left out."""
        write_json(path, {name: value for name, value in asdict(self).items() if value is not None})


def untrained_tokens(build: Path) -> list[int]:
    """The tokens whose embedding rows an adapter must train, by an encode build."""
    path = build / UNTRAINED_TOKENS
    return sorted(read_json(path)["tokens"].values()) if path.exists() else []


def needs_transformers(build: Path) -> bool:
    """Only that backend takes images, or trains single rows of the embedding, so `auto` must choose it."""
    return bool(untrained_tokens(build)) or any(build.glob(f"*/{_IMAGE_PLACES}"))


def serialized(examples: Sequence[Example]) -> dict[str, bytes]:
    """What these examples add to each file of their folder."""
    sizes = [(len(example.input_ids), len(example.labels), example.trained_tokens) for example in examples]
    parts = {
        "ids.txt": "".join(f"{example.id}\n" for example in examples).encode(),
        "sizes.bin": np.array(sizes, "<i4").tobytes(),
    } | {
        f"{column}.bin": b"".join(np.asarray(getattr(each, column), dtype).tobytes() for each in examples)
        for column, dtype in _COLUMNS.items()
    }
    if any(example.images for example in examples):
        parts[_IMAGE_PLACES] = "".join(f"{json.dumps(place)}\n" for place in _places(examples)).encode()
    return parts


def _places(examples: Sequence[Example]) -> Iterator[dict[str, Any]]:
    """`example` counts those of one row."""
    for row, its_examples in groupby(examples, key=lambda example: example.id):
        for number, example in enumerate(its_examples):
            for image in example.images:
                yield {
                    "id": row,
                    "example": number,
                    "file": image.file.name,
                    "span": [image.start, image.end],
                }


def store_images(folder: Path, images: Iterable[Image]) -> None:
    """Beside the examples that show them, so that whatever reads or erases those has these too."""
    for image in images:
        if not (folder / _PROCESSING).exists():
            (folder / _PROCESSING).write_text(image.processing, encoding="utf-8")
        if not (target := folder / _IMAGES / image.file.name).exists():
            link_or_copy(image.file, target)


def append_serialized(folder: Path, parts: Mapping[str, bytes]) -> None:
    for name, part in parts.items():
        with (folder / name).open("ab") as file:
            file.write(part)


def write_examples(folder: Path, examples: Iterable[Example]) -> None:
    folder.mkdir(parents=True)
    append_serialized(folder, serialized(examples := list(examples)))
    store_images(folder, (image for example in examples for image in example.images))


class Examples:
    """The examples in a folder, by position. Only their ids and sizes are held in memory."""

    def __init__(self, folder: Path, scores: Path | None = None) -> None:
        """`scores` is the score stage's build."""
        self.ids = (folder / "ids.txt").read_text(encoding="utf-8").splitlines()
        sizes = np.fromfile(folder / "sizes.bin", "<i4").reshape(-1, 3).astype(np.int64)
        self.lengths: NDArray[np.int64] = sizes[:, 0]
        self.trained_tokens: NDArray[np.int64] = sizes[:, 2]
        self._offsets = np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0)))
        self._scores = None
        if scores and self.ids:
            self._scores = _mapped(scores / f"{folder.name}.bin", "<f4").reshape(self._offsets[-1, 2], -1)
        self._input_ids, self._labels, self._weights = (
            _mapped(folder / f"{column}.bin", dtype) for column, dtype in _COLUMNS.items()
        )
        self.images = _read_images(folder, self.ids) if (folder / _IMAGE_PLACES).exists() else {}
        """By position, for the examples that have any."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Example:
        inputs, labels, trained = map(slice, self._offsets[position], self._offsets[position + 1])
        return Example(
            self.ids[position],
            np.array(self._input_ids[inputs]),
            np.array(self._labels[labels]),
            np.array(self._weights[labels]),
            None if self._scores is None else np.array(self._scores[trained]),
            self.images.get(position, ()),
        )

    def __iter__(self) -> Iterator[Example]:
        return (self[position] for position in range(len(self)))

    def first_image(self) -> Image | None:
        return next((images[0] for images in self.images.values()), None)

    def image_files(self) -> set[Path]:
        return {image.file for images in self.images.values() for image in images}

    def image_tokens(self) -> NDArray[np.int64]:
        """How many of each example's tokens stand for images."""
        counts = np.zeros(len(self), np.int64)
        counts[list(self.images)] = [sum(image.tokens for image in own) for own in self.images.values()]
        return counts

    def token_counts(self, *, with_targets: bool) -> Counter[int]:
        """How often each token occurs. `with_targets` is for seq2seq, whose labels are tokens too."""
        counts: Counter[int] = Counter()
        for column in (self._input_ids, self._labels)[: 1 + with_targets]:
            for start in range(0, len(column), _COUNTED_AT_ONCE):
                found = np.bincount(column[start : start + _COUNTED_AT_ONCE])
                tokens = np.flatnonzero(found)
                counts.update(dict(zip(tokens.tolist(), found[tokens].tolist(), strict=True)))
        return counts

    def longest(self) -> int:
        """The most tokens in any input or target."""
        return int(np.diff(self._offsets, axis=0).max(initial=0))


def _read_images(folder: Path, ids: Sequence[str]) -> dict[int, tuple[Image, ...]]:
    first = {row: position for position, row in reversed(list(enumerate(ids)))}
    processing = (folder / _PROCESSING).read_text(encoding="utf-8")
    places = groupby(read_jsonl(folder / _IMAGE_PLACES), key=lambda each: first[each["id"]] + each["example"])
    return {
        position: tuple(Image(folder / _IMAGES / each["file"], processing, *each["span"]) for each in own)
        for position, own in places
    }


def _mapped(path: Path, dtype: str) -> NDArray[Any]:
    # An empty file cannot be mapped.
    return np.memmap(path, dtype, mode="r") if path.stat().st_size else np.empty(0, dtype)
