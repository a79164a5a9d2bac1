"""Small copies of the rows' images, inside the page, so that it needs no other file."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tiertune.evaluation.outcomes import Pair
from tiertune.records import IMAGE_MARK

MOST_BYTES = 6_000_000
_MOST_IN_A_ROW = 4
_EDGE_PIXELS = 144


class Thumbnails:
    """The first rows get theirs, until the page holds `MOST_BYTES` of them."""

    def __init__(self, pairs: Sequence[Pair], folder: Path) -> None:
        self._by_row: dict[str, list[str]] = {}
        thumbnail, room = cache(_data_uri), MOST_BYTES
        for pair in pairs:
            sources = [thumbnail(folder / name) for name in pair.images[:_MOST_IN_A_ROW]]
            if (room := room - sum(map(len, sources))) < 0:
                break
            self._by_row[pair.id] = sources

    def of(self, pair: Pair) -> list[str]:
        return self._by_row.get(pair.id, [])

    @staticmethod
    def caption(pair: Pair) -> str:
        """Marks stay where they tell which image is meant."""
        prompt = pair.prompt or ""
        return prompt.replace(IMAGE_MARK, "").strip() if len(pair.images) == 1 else prompt


def _data_uri(path: Path) -> str:
    from PIL import Image

    with Image.open(path) as image:
        image.thumbnail((_EDGE_PIXELS, _EDGE_PIXELS))
        image.save(file := io.BytesIO(), "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
