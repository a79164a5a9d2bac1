"""An image as a row gives it, to a file on this machine or to bytes. No URL is fetched."""

import hashlib
import io
import os
import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tiertune.data.fields import as_text
from tiertune.data.identifiers import redact
from tiertune.data.media import file_name
from tiertune.data.reasons import Reason, Rejected

if TYPE_CHECKING:
    from PIL.Image import Image

_ENCODED = re.compile(
    r"(?i:data:[^,]{0,100};base64,)"
    r"|(?=iVBORw0KGgo|/9j/[\w+/]{40}|(?:UklGR|SUkqA|TU0AK)[\w+/]{20})"
)
"""A data URI, or bare base64 that starts as a PNG, a JPEG, a WebP or a TIFF does."""
_URL = re.compile(r"[A-Za-z][\w+.-]+://|//")
_DRIVE = re.compile(r"[A-Za-z]:/")
_NO_PATH = re.compile("[\0\n\ud800-\udfff]|.{4000}")
_HOLDERS = ("bytes", "data", "url", "path")
_NAME_CHARS = 200


@dataclass(frozen=True, slots=True)
class ImageFile:
    """At `path`, or else in the row as `data`. `label` is what a message may call it."""

    label: str
    path: Path | None = None
    data: bytes = b""

    @property
    def data_digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def pixels(self) -> "Image":
        from tiertune.data.images.pixels import read_pixels

        if self.path and not os.path.isfile(self.path):  # noqa: PTH113 (Path's fails on a long name)
            raise Rejected(Reason.MISSING_IMAGE, f"{self.label} is not there")
        return read_pixels(self.path or io.BytesIO(self.data), self.label)


class ImageNames:
    """What an image is stored as: the digest of its pixels. Many rows may ask about one image."""

    def __init__(self) -> None:
        self._known: dict[Path | str, str] = {}

    def __call__(self, image: ImageFile) -> str:
        if (known_by := image.path or image.data_digest) not in self._known:
            pixels = image.pixels()
            digest = hashlib.sha256(f"{pixels.mode} {pixels.width} {pixels.height}\n".encode())
            digest.update(pixels.tobytes())
            self._known[known_by] = f"{digest.hexdigest()}.png"
        return self._known[known_by]


ANYWHERE = (Path("/"),)
"""For `ImageFinder`, where the paths are the user's own words."""


def store_images(images: Iterable[tuple[str, ImageFile]], folder: Path, threads: int = 1) -> None:
    """Each under its name, unless it is there."""

    def store(name: str, image: ImageFile) -> None:
        image.pixels().save(folder / name, compress_level=3)

    if new := {name: image for name, image in images if not (folder / name).exists()}:
        folder.mkdir(exist_ok=True)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(store, new, new.values()))


class ImageFinder:
    """Paths start from `folder`. A downloaded row must not bring any picture of this machine into a model,
    so they stay in that folder, in the project, or in a folder that a template names.
    """

    def __init__(self, folder: Path, named: Sequence[Path] = ()) -> None:
        self._folder = folder
        self._allowed = [_absolute(path) for path in (Path(), folder, *(folder / each for each in named))]
        self._at = lru_cache(1024)(self._located)

    def find(self, value: Any) -> ImageFile:
        label = file_name(value) or "its image"
        while isinstance(value, dict):
            value = next((value[key] for key in _HOLDERS if value.get(key)), None)
        if isinstance(value, bytes):
            return ImageFile(label, data=value)
        if _is_pillow_image(value):
            from tiertune.data.images.pixels import as_file

            return ImageFile(label, data=as_file(value))
        text = as_text(value).strip()
        if not (start := _ENCODED.match(text)):
            return self._at(text.replace("\\", "/"))
        try:
            return ImageFile(label, data=b64decode(f"{unquote(text[start.end() :])}==", b"-_"))
        except ValueError:
            raise Rejected(Reason.UNREADABLE_IMAGE, f"{label} is not valid base64") from None

    def _located(self, text: str) -> ImageFile:
        label = file_name(text) or "its image"
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://").removeprefix("localhost"))
        if _URL.match(text):
            raise Rejected(Reason.MISSING_IMAGE, f"{label} is at a URL, and none is fetched. Download it")
        if not text or _NO_PATH.search(text):
            raise Rejected(Reason.MISSING_IMAGE, f"{label} is neither a path nor an image")
        path = Path(os.path.normpath(self._folder / (os.path.expanduser(text))))  # noqa: PTH111 (Path's may fail)
        if _DRIVE.match(text) or not any(map(_absolute(path).is_relative_to, self._allowed)):
            raise Rejected(
                Reason.MISSING_IMAGE,
                f"{label} is outside the project and the source's folder. Name its folder in the source: "
                '`image: "/scans/{image}"`',
            )
        is_quotable = (file_name(path.name) or " " not in text) and len(str(path)) <= _NAME_CHARS
        return ImageFile(redact(str(path)) if is_quotable else label, path)


def is_encoded_image(text: str) -> bool:
    return bool(_ENCODED.match(text))


def is_relative_path(value: Any) -> bool:
    if isinstance(value, dict | bytes) or _is_pillow_image(value):
        return False
    text = as_text(value)[:_NAME_CHARS].strip().replace("\\", "/")
    return not (text.startswith("/") or _DRIVE.match(text) or _URL.match(text) or is_encoded_image(text))


def _is_pillow_image(value: Any) -> bool:
    return hasattr(value, "getexif")


def _absolute(path: Path) -> Path:
    """Links are not followed: the Hub's cache and DVC keep every file behind one."""
    return Path(os.path.normpath(path.absolute()))
