"""The image files that a source's rows name. Only reading the rows tells which they are.

An ingest build lists them, and its key has the digest of that list. Statements travel with a model, and a
file may be named after a patient, so they do not have the list itself.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tiertune.chain.digests import Digests
from tiertune.files import read_json

IMAGE_FILES = "image_files.json"
"""Each path's SHA-256, or null where there was no file."""

ImageFiles = Mapping[str, str | None]


def image_digests(paths: Iterable[Path], digests: Digests) -> ImageFiles:
    return {path.as_posix(): _digest(path, digests) for path in sorted(paths)}


def recorded_images(build: Path) -> ImageFiles:
    return read_json(build / IMAGE_FILES) if (build / IMAGE_FILES).is_file() else {}


def changed_image(recorded: ImageFiles, digests: Digests) -> str | None:
    for name, before in recorded.items():
        if (now := _digest(Path(name), digests)) != before:
            return f"the image {name} {'is gone' if not now else 'changed' if before else 'is new'}"
    return None


def _digest(path: Path, digests: Digests) -> str | None:
    try:
        return digests.of(path) if path.is_file() else None
    except OSError:
        return None
