"""Rows about an image, a sound or a video. Their text alone would teach a model to make answers up."""

import re
from typing import Any

from tiertune.data.content import prompt_text
from tiertune.data.fields import as_text, plain_name
from tiertune.data.identifiers import redact
from tiertune.data.reasons import Reason, Rejected
from tiertune.files import Json

KINDS = re.compile(r"image|img|picture|photo|audio|video")
_FIELD = re.compile(r"(image|audio|video)s?")
_FILE = re.compile(
    r"(?i)[^/\\\"'<>\[]{1,80}\.(?:jpe?g|png|gif|webp|bmp|tiff?|dcm|nii|wav|mp3|flac|ogg|m4a|mp4|avi|mov|mkv|webm)\b"
)
_WORDS = re.compile(r"(?:[^\W_]{1,30}(?:[ ,.:;-]+ |[ -]|\.?$))*|\[\]")
_INLINE = re.compile(r"<(img|audio|video)>([^<>\s]+)</\1>")
_SEARCHED_CHARS = 2000


def refuse_media_fields(unused: Json, content: Json, *, by_any_name: bool) -> None:
    """`image: CT` is a finding. With `by_any_name`, `scan_image: 7.png` is an image too."""
    for path, value in unused.items():
        if not KINDS.search(name := plain_name(path.rpartition(".")[2])):
            continue
        is_named = (kind := _FIELD.fullmatch(name)) and (
            not _WORDS.fullmatch(_searched(value)) or f"<{kind[1]}>" in prompt_text(content)
        )
        if is_named or (by_any_name and _FILE.search(_searched(value))):
            advice = f". If the text stands alone, list `{redact(path)}` under ignore_columns"
            raise needs_media(value, advice)


def refuse_inline_media(prompt: str) -> None:
    if "</" in prompt and (tag := _INLINE.search(prompt)) and _FILE.search(_searched(tag[2])):
        raise needs_media(tag[2])


def needs_media(value: Any, advice: str = "") -> Rejected:
    file = _FILE.search(_searched(value))
    what = redact(file[0].strip()) if file else "one"
    return Rejected(Reason.MEDIA, f"it needs {what}, and tiertune trains on text only{advice}")


def _searched(value: Any) -> str:
    if isinstance(value, list) and value:
        return f"[{_searched(value[0])}]"
    if isinstance(value, dict) and "bytes" in value:
        return f"[{as_text(value.get('path'))}.]"
    return as_text(value)[:_SEARCHED_CHARS]
