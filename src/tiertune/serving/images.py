"""The images of the questions in hand, in the form that training had them."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tiertune.data.images.files import ImageFile, store_images
from tiertune.data.reasons import Rejected
from tiertune.errors import UserError


class ImageFolder:
    """A temporary folder in `parent`, or else the system's, made at the first image."""

    def __init__(self, parent: Path | None = None) -> None:
        self._parent = parent
        self._files: set[Path] = set()

    def add(self, names: Sequence[str], images: Sequence[ImageFile]) -> list[Path]:
        files = [self._folder / name for name in names]
        self._files.update(files)
        try:
            if files:
                store_images(zip(names, images, strict=True), files[0].parent)
        except Rejected as rejected:  # The file has changed since it was named.
            raise UserError(str(rejected.detail)) from None
        return files

    def clear(self) -> None:
        while self._files:
            self._files.pop().unlink(missing_ok=True)

    @cached_property
    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="tiertune-", dir=self._parent)).absolute()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder
