"""What tells that a row is about an image, a sound or a video. Its text alone would teach made-up answers."""

import re
from dataclasses import dataclass
from typing import Any

from tiertune.data.content import prompt_text
from tiertune.data.fields import as_text, plain_name
from tiertune.data.identifiers import redact
from tiertune.data.reasons import Reason, Rejected
from tiertune.files import Json
from tiertune.records import IMAGE_MARK

KINDS = re.compile(r"image|img|picture|photo|audio|video")
IMAGE_FIELDS = ("images", "image")
USERS_ONLY = "only the user's turns can show an image"
_UNREAD_KINDS = re.compile(r"audio|video")
_UNREAD = "tiertune does not train on audio or video"
_FIELD = re.compile(r"(image|audio|video)s?")
_FILE = re.compile(
    r"(?i)[^/\\\"'<>\[]{1,80}\.(?:jpe?g|png|gif|webp|bmp|tiff?|dcm|nii|wav|mp3|flac|ogg|m4a|mp4|avi|mov|mkv|webm)\b"
)
_WORDS = re.compile(r"(?:[^\W_]{1,30}(?:[ ,.:;-]+ |[ -]|\.?$))*|\[\]")
_INLINE = re.compile(r"<(img|audio|video)>([^<>\s]+)</\1>")
_SEARCHED_CHARS = 2000


@dataclass(frozen=True, slots=True)
class Shown:
    """What a turn says of its images, in a content part or in its own `field`."""

    value: Any
    field: str | None = None
    index: int | None = None


def names_media(kind: str, value: Any, prompt: str) -> bool:
    """`image: CT` is a finding."""
    return not _WORDS.fullmatch(_searched(value)) or f"<{kind}>" in prompt


def refuse_media_fields(unused: Json, content: Json, *, by_any_name: bool) -> None:
    """With `by_any_name`, `scan_image: 7.png` counts too. Beside images, it may only describe them."""
    for path, value in unused.items():
        name = plain_name(path.rpartition(".")[2])
        if not (_UNREAD_KINDS if "images" in content else KINDS).search(name):
            continue
        is_named = (kind := _FIELD.fullmatch(name)) and names_media(kind[1], value, prompt_text(content))
        if is_named or (by_any_name and _FILE.search(_searched(value))):
            field = redact(path)
            cause = _UNREAD if _UNREAD_KINDS.search(name) else f'the source has no `image: "{{{field}}}"`'
            raise needs_media(
                value, f"{cause}. If the text stands alone, list `{field}` under ignore_columns"
            )


def inline_images(prompt: str) -> tuple[str, list[Shown]]:
    """The prompt with a mark in place of each `<img>FILE</img>`, and those files."""
    images = []

    def marked(tag: re.Match[str]) -> str:
        if not (tag[2].startswith("data:") or _FILE.search(_searched(tag[2]))):
            return tag[0]
        if tag[1] != "img":
            raise needs_media(tag[2], _UNREAD)
        images.append(Shown(tag[2]))
        return IMAGE_MARK

    return _INLINE.sub(marked, prompt) if "</" in prompt else prompt, images


def needs_media(value: Any, cause: str) -> Rejected:
    return Rejected(Reason.MEDIA, f"it needs {file_name(value) or 'one'}, and {cause}")


def file_name(value: Any) -> str | None:
    """All that a message may quote of a value."""
    file = _FILE.search(_searched(value))
    return redact(file[0].strip()).encode(errors="replace").decode() if file else None


def _searched(value: Any) -> str:
    if isinstance(value, list) and value:
        return f"[{_searched(value[0])}]"
    if isinstance(value, dict) and "bytes" in value:
        return f"[{as_text(value.get('path'))}.]"
    return as_text(value)[:_SEARCHED_CHARS]
