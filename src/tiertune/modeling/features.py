"""What a frozen vision tower made of each image, so that it is computed once."""

import io
import logging
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from safetensors.torch import load, save
from torch import Tensor

log = logging.getLogger(__name__)

Features = dict[str, Tensor]

_IN_MEMORY_BYTES = 2**29
_SHARE_OF_FREE_DISK = 0.5


class FeatureStore:
    """Holds up to `limit` bytes in `file`, or else in memory. What does not fit is computed at each use."""

    def __init__(self, file: IO[bytes] | None = None, limit: int = _IN_MEMORY_BYTES) -> None:
        self._file, self._limit = file or io.BytesIO(), limit
        self._level = logging.WARNING if file else logging.INFO
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._computing: dict[Hashable, threading.Lock] = {}
        self._using_file, self._size, self._is_full = threading.Lock(), 0, False

    @classmethod
    @contextmanager
    def on_disk(cls, folder: Path, sharers: int = 1, reserved: int = 0) -> Iterator[Self]:
        """In a file without a name, of which not even a kill leaves anything for `forget` to find.

        `reserved` bytes of the disk are needed for something else.
        """
        limit = int(_SHARE_OF_FREE_DISK * max(0, shutil.disk_usage(folder).free - reserved) / sharers)
        with tempfile.TemporaryFile(dir=folder) as file:
            yield cls(file, limit)

    def get(self, key: Hashable, compute: Callable[[], Features]) -> Features:
        """Threads that ask for the same image wait for the first."""
        with self._computing.setdefault(key, threading.Lock()):
            if key not in self._places:
                self._add(key, features := compute())
                return features
        start, size = self._places[key]
        with self._using_file:
            self._file.seek(start)
            return load(self._file.read(size))

    def _add(self, key: Hashable, features: Features) -> None:
        content = save({name: tensor.contiguous() for name, tensor in features.items()})
        with self._using_file:
            if self._size + len(content) <= self._limit:
                self._file.seek(self._size)
                self._file.write(content)
                self._places[key], self._size = (self._size, len(content)), self._size + len(content)
            elif not self._is_full:
                self._is_full = True
                log.log(
                    self._level,
                    "The features of %d images fill the %.1f GB that there is room for. Those of the others "
                    "are computed at each use, which is slower and gives the same result.",
                    *(len(self._places), self._limit / 1e9),
                )
