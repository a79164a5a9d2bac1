"""Every row read, as a few numbers each. The text stays in the sources' `rows.jsonl`."""

import os
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import numpy as np
import orjson
import xxhash

from tiertune.data.content import answer_text, prompt_text
from tiertune.data.reasons import REASONS, Reason
from tiertune.data.shingles import Hashes, Indexes, Mask, mixed
from tiertune.files import Json
from tiertune.jobs.data import ROWS
from tiertune.pools import Result
from tiertune.records import IMAGES, Split

AUTO, TRAIN, EVAL, TEST = range(4)
SIDES: dict[Split, int] = {"train": TRAIN, "eval": EVAL, "test": TEST}
KEPT = -1
_SET_ASIDE = -2
_BATCH_BYTES = 2**21


@dataclass(frozen=True)
class Views(Generic[Result]):
    """A view of each of some rows. They are read when asked for, so another process is sent no text."""

    view: Callable[[Json], Result]
    files: list[Path]
    places: Indexes
    """Each row's file, offset and size."""

    def __iter__(self) -> Iterator[Result]:
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("rb")).fileno() for path in self.files]
            for source, offset, size in self.places.tolist():
                yield self.view(orjson.loads(os.pread(files[source], size, offset)))


class Corpus:
    """Each attribute has an item for every row read. Steps set `reasons`, `sides` and `ties`."""

    def __init__(self, builds: Mapping[str, Path], stack: ExitStack) -> None:
        self.names = sorted(builds)
        self._paths = [(builds[name] / ROWS).absolute() for name in self.names]
        self._files = [stack.enter_context(path.open("rb")) for path in self._paths]
        numbers, hashes, shown = array("q"), array("Q"), array("Q")
        for source, file in enumerate(self._files):
            offset = 0
            for line in file:
                row = orjson.loads(line)
                reason = REASONS.index(row["reason"]) if "reason" in row else KEPT
                prompt, answer = ("", "") if "reason" in row else (prompt_text(row), answer_text(row))
                side = SIDES.get(row.get("split"), AUTO)
                numbers.extend((source, offset, len(line), reason, side, len(prompt), len(answer)))
                for name in row.get("images", ()):
                    shown.extend((len(hashes) // 3, image_key(name)))
                digests = (int(row.get(key, "0"), 16) for key in ("id", "group"))
                hashes.extend((*digests, xxhash.xxh3_64_intdigest(answer.encode())))
                offset += len(line)
        (
            self.sources,
            self._offsets,
            self._sizes,
            self.reasons,
            self.sides,
            self.prompt_chars,
            self.answer_chars,
        ) = np.array(numbers, np.int64).reshape(-1, 7).T.copy()
        self.ids, self.groups, self.answers = np.array(hashes, np.uint64).reshape(-1, 3).T.copy()
        """`groups` is 0 for a row without one."""
        showing, self.images = np.array(shown, np.uint64).reshape(-1, 2).T.copy()
        self.showing: Indexes = showing.astype(np.int64)
        """Unlike the others, these two have an item for each image of each row: its key, and the row."""
        self.image_sets: Hashes = np.zeros_like(self.ids)
        """Equal for rows with the same images in any order, and 0 for a row without any."""
        np.add.at(self.image_sets, self.showing, self.images)
        self.ties: Indexes = np.arange(len(self.ids))
        """Equal for rows that must share a side."""
        self.kept_instead: dict[int, int] = {}

    @property
    def kept(self) -> Mask:
        return np.asarray(self.reasons == KEPT)

    @contextmanager
    def without(self, rows: Mask) -> Iterator[None]:
        """For the steps inside, these rows are as if they had not been read."""
        self.reasons[rows & self.kept] = _SET_ASIDE
        yield
        self.reasons[self.reasons == _SET_ASIDE] = KEPT

    def of_source(self, name: str) -> Mask:
        return np.asarray(self.sources == self.names.index(name))

    def with_any(self, images: Hashes) -> Mask:
        rows = np.zeros(len(self.ids), np.bool_)
        rows[self.showing[np.isin(self.images, images)]] = True
        return rows

    def image_file(self, index: int, name: str) -> Path:
        return self._paths[int(self.sources[index])].with_name(IMAGES) / name

    def source_of(self, index: int) -> str:
        return str(self.names[self.sources[index]])

    def row(self, index: int) -> Json:
        file = self._files[self.sources[index]].fileno()
        row: Json = orjson.loads(os.pread(file, int(self._sizes[index]), int(self._offsets[index])))
        return row

    def rows(self, indexes: Indexes) -> Iterator[Json]:
        return map(self.row, indexes.tolist())

    def batches(self, view: Callable[[Json], Result], indexes: Indexes) -> list[Views[Result]]:
        places = np.column_stack((self.sources[indexes], self._offsets[indexes], self._sizes[indexes]))
        starts = np.flatnonzero(np.diff(np.cumsum(self._sizes[indexes]) // _BATCH_BYTES)) + 1
        return [Views(view, self._paths, part) for part in np.split(places, starts)]

    def reject(self, rows: Indexes | Mask | int, reason: Reason) -> None:
        self.reasons[rows] = REASONS.index(reason)


def image_key(name: str) -> int:
    return int(name[:16], 16)


def draw(keys: Hashes, seed: int, purpose: str) -> Hashes:
    """A random number for each key, which nothing but the key, the seed and the purpose decides."""
    return mixed(keys ^ np.uint64(xxhash.xxh3_64_intdigest(purpose.encode(), seed)))
