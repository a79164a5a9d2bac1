"""A raw row to what a model is asked, by the code that made the training rows.

That code wants an answer. So each row's own is taken out, and a stand-in goes through in its place.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiertune.config.data import Reading, Source
from tiertune.data.content import answer_text, content_id, prompt_text
from tiertune.data.fields import as_text, first_of, listed, plain_name, structure
from tiertune.data.images.files import ANYWHERE, ImageFile, ImageFinder, ImageNames
from tiertune.data.ingestion import Row, screen_identifiers
from tiertune.data.notes import Notes
from tiertune.data.preferences import ANSWERS, CHOSEN, REJECTED
from tiertune.data.readers.raw import RawRow
from tiertune.data.reasons import Rejected
from tiertune.data.recognition import LABELS
from tiertune.data.rendered import is_rendered, rendered_turns
from tiertune.data.shapes import Shaper, absent_fields
from tiertune.data.templates import Template
from tiertune.data.verdicts import VERDICT_COLUMNS
from tiertune.files import Json

_STAND_IN = {"role": "assistant", "content": "?"}
_CHATS = ("messages", "conversations", "conversation")
_ANSWERS_TO_TEXT = (*LABELS, "summary", "target", "translation")
_ANSWER_FIELDS = frozenset((*ANSWERS, *_ANSWERS_TO_TEXT, *CHOSEN, *REJECTED, "conclusion", "solution"))


@dataclass(frozen=True, slots=True)
class Question:
    """`content` is `{"messages", "tools"?, "images"?}` or `{"text"}`. Without it, `error` says why."""

    line: int
    content: Json | None = None
    error: str | None = None
    images: Sequence[ImageFile] = ()


class Asker:
    """Reads rows as one source does. With `finished` they hold whole prompts, and skip its `prompt`.

    `folder` is that of the rows' file. Without one, their images are wherever they say.
    """

    def __init__(self, reading: Reading, *, finished: bool = False, folder: Path | None = None) -> None:
        self.notes, self._finished = Notes(), finished
        prompt, text = (None, None) if finished else (reading.prompt, reading.text)
        self.is_templated = bool(prompt or text)
        self._prompt_fields = set(Template(prompt).fields) if prompt else set()
        self._ignored = set(map(plain_name, reading.ignore_columns)) - _ANSWER_FIELDS
        source = Source(
            path="-",
            prompt=prompt,
            response=prompt and _STAND_IN["content"],
            text=text,
            system=reading.system,
            image=None if finished else reading.image,
            ignore_columns=[*self._ignored, *VERDICT_COLUMNS],
        )
        self._shaper = Shaper(source, self.notes, list, benchmark=False, label_lists=False)
        self._finder = ImageFinder(folder or Path(), reading.image_folders if folder else ANYWHERE)
        self._name_image = ImageNames()
        self.fields = list(dict.fromkeys(self._shaper.fields))
        self._plain_fields = set(map(plain_name, self.fields))

    def fits(self, columns: Collection[str]) -> bool:
        if self._finished:
            return any(plain_name(name) in (*_CHATS, "prompt") for name in columns)
        return self._shaper.fits(self._prepared(dict.fromkeys(columns)))

    def suits(self, rows: Iterable[RawRow]) -> bool:
        """Whether some row fits, and no field of the templates is missing from all."""
        absent, fitting = self.fields, False
        for fields in (row.fields for row in rows if isinstance(row.fields, dict)):
            with suppress(Rejected):
                absent = absent_fields(self._prepared(fields), absent)
            fitting = fitting or self.fits(fields)
            if fitting and not absent:
                return True
        return False

    def questions(self, rows: Iterable[RawRow], identifiers: str) -> list[Question]:
        shaped = list(map(self._row, rows))
        if identifiers != "count":
            screen_identifiers([row for row in shaped if row.content], identifiers, self.notes)
        for name in _ANSWER_FIELDS:
            self.notes.unused.pop(name, None)
        return [
            Question(row.place["line"], error=str(row.place["reason"]))
            if "reason" in row.place
            else Question(row.place["line"], row.content, images=row.images)
            for row in shaped
        ]

    def _row(self, raw: RawRow) -> Row:
        try:
            if isinstance(raw.fields, Rejected):
                raise raw.fields
            content = self._shaper.content(self._prepared(raw.fields))
            images = list(map(self._finder.find, content.get("images", ())))
            if images:
                content["images"] = list(map(self._name_image, images))
            if "messages" in content:
                content["messages"].pop()
            content_id(content)  # Rejects what is too large, or not Unicode.
        except Rejected as rejected:
            reason = ": ".join(filter(None, (rejected.reason, rejected.detail)))
            return Row({"line": raw.line, "reason": reason}, "")
        return Row(
            {"line": raw.line}, f"{prompt_text(content)}\n{answer_text(content)}", content, images=images
        )

    def _prepared(self, given: Json) -> Json:
        """A plain text fills a prompt that has one field, whatever its name."""
        if not self.is_templated:
            for_system = {key: given[key] for key in given if plain_name(key) in self._plain_fields}
            shown = {key: given[key] for key in given if plain_name(key) not in self._ignored}
            return for_system | _with_stand_in(shown)
        if len(self._prompt_fields) == 1 and given.keys() - {"_file"} == {"text"}:
            [name] = self._prompt_fields
            return {name if key == "text" else key: value for key, value in given.items()}
        return given


def _with_stand_in(given: Json) -> Json:
    """After a chat that ends in an answer, the stand-in is joined to that, and both go together."""
    keys = {plain_name(key): key for key in given}
    row = {key: value for key, value in given.items() if plain_name(key) not in _ANSWER_FIELDS}
    for chat in (keys[name] for name in _CHATS if name in keys):
        if turns := listed(structure(row[chat])):
            return row | {chat: [*turns, _STAND_IN]}
    if "text" in keys and not first_of(("instruction", "prompt", "input"), keys):
        if first_of(_ANSWERS_TO_TEXT, keys) and not first_of(ANSWERS, keys):
            return row | {"summary": [_STAND_IN]}
        if is_rendered(as_text(row[keys["text"]])):
            turns = rendered_turns(row.pop(keys["text"]))
            return row | {"messages": [*turns, _STAND_IN]}
    # Each kind of prompt is recognised beside one of these.
    return row | {name: [_STAND_IN] for name in ("answer", "conclusion", "summary")}
