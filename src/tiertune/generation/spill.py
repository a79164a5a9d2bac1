"""Values that wait on disk, so that memory does not grow with the text."""

import os
import pickle
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")


class Spill(Generic[Item]):
    """`file` is an unnamed temporary one, which no kill leaves behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[int, int] = {}

    def __setitem__(self, key: int, item: Item) -> None:
        self._offsets[key] = self._file.seek(0, os.SEEK_END)
        pickle.dump(item, self._file)

    def __getitem__(self, key: int) -> Item:
        self._file.seek(self._offsets[key])
        item: Item = pickle.load(self._file)
        return item

    def __contains__(self, key: int) -> bool:
        return key in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def in_order(self) -> list[int]:
        """The keys."""
        return sorted(self._offsets)
