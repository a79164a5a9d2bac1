"""Which images a row shows, in which order, and a mark for each in the user's turns."""

import re
from ast import literal_eval
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from tiertune.config.data import Reading
from tiertune.data.content import prompt_text
from tiertune.data.fields import is_empty, key_of, listed, look_up
from tiertune.data.images.files import is_relative_path
from tiertune.data.media import IMAGE_FIELDS, USERS_ONLY, Shown, names_media, needs_media
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.templates import Template
from tiertune.files import Json
from tiertune.records import IMAGE_MARK


class ImagePlacer:
    def __init__(self, source: Reading, is_ignored: Callable[[str], bool], changes: Counter[str]) -> None:
        self._is_ignored, self._changes = is_ignored, changes
        self.templates = list(map(Template, source.image_templates))
        self.fields = [field for template in self.templates for field in template.fields]

    def place(self, content: Json, given: Json, unused: Json) -> None:
        """Adds `images` to the content, and takes the fields that it read out of `unused`."""
        shown = [image for turn in content.get("messages", ()) for image in self._of_turn(turn, unused)]
        if not shown or any(image.value is None for image in shown):
            images = _filled_in(shown, self._of_row(content, given, unused))
        elif self.templates:
            raise Rejected(Reason.MALFORMED_CHAT, "its turns have images, and the source has an `image` too")
        else:
            images = [image.value for image in shown]
        if images and "messages" in content:
            _mark(content["messages"], len(images))
        elif self.templates and not images and IMAGE_MARK in prompt_text(content):
            raise Rejected(Reason.MISSING_IMAGE, f"it has an {IMAGE_MARK} mark, and names no image")
        if images:
            content["images"] = images

    def _of_turn(self, turn: Json, unused: Json) -> list[Shown]:
        images = []
        for image in turn.pop("images", ()):
            if image.field is None:
                images.append(image)
            elif not self._is_ignored(image.field):
                unused.pop(image.field, None)
                images += map(Shown, _items(image.value))
        if images and IMAGE_MARK not in turn["content"]:
            turn["content"] = IMAGE_MARK * len(images) + turn["content"]
        return images

    def _of_row(self, content: Json, given: Json, unused: Json) -> list[Any]:
        if self.templates:
            return [image for template in self.templates for image in self._rendered(template, given)]
        for name in IMAGE_FIELDS if unused else ():
            key = key_of(unused, name)
            if key and not self._is_ignored(key) and names_media("image", unused[key], prompt_text(content)):
                if "text" in content:
                    raise needs_media(
                        unused[key], "has no question. Give the source a `prompt` and a `response`"
                    )
                images = _items(unused.pop(key))
                if (other := key_of(unused, "rejected_images")) and _items(unused.pop(other)) != images:
                    raise Rejected(Reason.MEDIA, "the two sides of a pair must show the same images")
                return images
        return []

    def _rendered(self, template: Template, given: Json) -> Iterator[Any]:
        """A field with a list gives an image for each item. What is no relative path needs no template."""
        values = {field: look_up(given, field) for field in template.fields}
        empty = [field for field, value in values.items() if is_empty(value)]
        self._changes.update(f"nothing in {{{field}}}" for field in empty)
        if len(values) == 1:
            [(field, value)] = values.items()
            for item in _items(value):
                if isinstance(item, dict) and not item.get("bytes"):
                    item = item.get("path", item)
                yield template.render({field: item}.get) if is_relative_path(item) else item
        elif path := template.render(values.get):
            yield path


def _items(value: Any) -> list[Any]:
    """A table has a list as text, as JSON or Python writes it."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'{\]]""", value):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = literal_eval(value.strip().replace("\\/", "/"))
    return [item for item in listed(value) if not is_empty(item)]


def _filled_in(shown: list[Shown], of_row: list[Any]) -> list[Any]:
    """The turns' images, with the row's in the parts that hold none."""
    if not shown:
        return of_row
    following = count()
    places = {at: next(following) for at, image in enumerate(shown) if image.value is None}
    indexes = {at: index for at in places if (index := shown[at].index) is not None}
    if len(indexes) == len(places) and set(indexes.values()) == set(range(len(of_row))):
        places = indexes
    elif len(places) != len(of_row):
        raise _miscounted(len(places), "empty image parts", len(of_row))
    return [of_row[places[at]] if at in places else image.value for at, image in enumerate(shown)]


def _mark(messages: list[Json], images: int) -> None:
    questions = [turn for turn in messages if turn["role"] == "user"]
    if (marks := sum(turn["content"].count(IMAGE_MARK) for turn in questions)) == images:
        return
    if any(IMAGE_MARK in turn["content"] for turn in messages if turn["role"] != "user"):
        raise Rejected(Reason.MEDIA, USERS_ONLY)
    if marks:
        raise _miscounted(marks, f"{IMAGE_MARK} marks", images)
    questions[0]["content"] = IMAGE_MARK * images + questions[0]["content"]


def _miscounted(places: int, what: str, images: int) -> Rejected:
    reason = Reason.MISSING_IMAGE if places > images else Reason.MALFORMED_CHAT
    return Rejected(reason, f"the {what} number {places}, and its images {images}")
