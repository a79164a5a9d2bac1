"""Which source's templates apply to some rows, and a file's rows as that source would read them."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from tiertune.config.data import Reading
from tiertune.data.identifiers import redact
from tiertune.data.limits import Unreadable
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.readers.text_files import PROSE
from tiertune.errors import UserError
from tiertune.serving.questions import Asker, Question

log = logging.getLogger(__name__)

_DECIDE_A_PROMPT = {
    "prompt",
    "text",
    "system",
    "image",
    "ignore_columns",
    "encoding",
    "table",
    "columns",
    "row_per",
}
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Asked:
    """All of `sources` make these questions of the rows."""

    questions: list[Question]
    sources: list[str]
    asker: Asker


def ask_as_trained(
    rows_for: Callable[[Reading, Asker], list[RawRow]],
    sources: Mapping[str, Reading],
    identifiers: str,
    folder: Path | None = None,
) -> Asked:
    """By the sources whose fields the rows have. Failing those, chats and a `prompt` count as finished."""
    alike: dict[str, list[str]] = {}
    for name, reading in sources.items():
        alike.setdefault(reading.model_dump_json(include=_DECIDE_A_PROMPT), []).append(name)
    unreadable = None
    for finished in (False, True):
        found = []
        for names in alike.values():
            asker = Asker(sources[names[0]], finished=finished, folder=folder)
            try:
                rows = rows_for(sources[names[0]], asker)
            except UserError as error:
                unreadable = unreadable or error
                continue
            if asker.suits(rows):
                found.append(Asked(asker.questions(rows, identifiers), names, asker))
        if found:
            return _agreed(found)
    raise unreadable or UserError(f"The rows fit no source of this model. {_needs(sources)}")


def _agreed(found: list[Asked]) -> Asked:
    names = [name for each in found for name in each.sources]
    if any(each.questions != found[0].questions for each in found):
        raise UserError(
            f"The sources {', '.join(names)} all fit these rows, and do not make the same prompts of them. "
            "Name one: `--source NAME`, or `source=` in Python."
        )
    return Asked(found[0].questions, names, found[0].asker)


def _needs(sources: Mapping[str, Reading]) -> str:
    def needed(asker: Asker) -> str:
        shape = [] if asker.is_templated else ["a chat, or a field such as prompt, question or text"]
        return " and ".join([*shape, *(f"the field '{name}'" for name in asker.fields)])

    return " ".join(f"{name} needs {needed(Asker(reading))}." for name, reading in sources.items())


@dataclass(frozen=True)
class InputFile:
    """`options` are keys of a source, and count over the source's own."""

    path: Path
    options: Mapping[str, str] = field(default_factory=dict)

    def ask(self, sources: Mapping[str, Reading], identifiers: str) -> Asked:
        if not self.path.is_file():
            raise UserError(f"{self.path} is not a file.")
        try:
            Reading.model_validate(self.options)
        except ValidationError as error:
            raise UserError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        asked = ask_as_trained(self._rows, sources, identifiers, self.path.parent)
        _say_how_it_was_read(asked, sources[asked.sources[0]], identifiers)
        return asked

    def _rows(self, source: Reading, asker: Asker) -> list[RawRow]:
        """A new file may have a header where the source's had none, or another name for its sheet."""
        if source.columns or source.table:
            with suppress(UserError):
                rows = self._read(source.model_copy(update={"columns": None, "table": None}), asker)
                if asker.suits(rows):
                    return rows
        return self._read(source, asker)

    def _read(self, source: Reading, asker: Asker) -> list[RawRow]:
        given, warnings = source.model_copy(update=dict(self.options)), asker.notes.warnings
        warnings.clear()
        if given.encoding and "encoding" not in self.options:
            warnings.append(f"it was read as {given.encoding}, as its source is. If wrong, set `encoding`.")
        hints = Hints(asker.fits, warnings.append, given.encoding, given.table, given.columns, given.row_per)
        try:
            with TemporaryDirectory() as scratch:
                rows = list(read_rows(self.path, hints, Path(scratch)))
            if not rows:
                raise Unreadable("it holds no rows.")
            if not given.row_per and self._has_paragraphs(rows):
                raise Unreadable("each line may be a row. Set `row_per` to line, paragraph or file.")
        except Unreadable as error:
            where = f"{self.path}, line {error.line}" if error.line else self.path
            raise UserError(f"Cannot read {where}: {_as_options(str(error))}") from None
        for row in rows:
            if isinstance(row.fields, dict):
                row.fields["_file"] = self.path.name
        return rows

    def _has_paragraphs(self, rows: list[RawRow]) -> bool:
        """A wrong guess would put two patients' notes into one prompt."""
        plain = (row.fields for row in rows if isinstance(row.fields, dict) and row.fields.keys() == {"text"})
        is_prose = any(suffix.lower() in PROSE for suffix in self.path.suffixes or [""])
        return is_prose and any("\n" in str(fields["text"]).strip() for fields in plain)


def _say_how_it_was_read(asked: Asked, source: Reading, identifiers: str) -> None:
    notes = asked.asker.notes
    log.info("Read %d rows as %s would.", len(asked.questions), " or ".join(asked.sources))
    for warning in notes.warnings:
        log.warning("Warning: %s", _as_options(warning))
    if (source.prompt or source.text) and not asked.asker.is_templated:
        log.warning("Warning: the rows were taken for finished prompts, and no template was applied.")
    if unused := [redact(name) for name in notes.unused]:
        more = " and more" * (len(unused) > _NAMES_SHOWN)
        log.info("Not in the prompts: %s%s.", ", ".join(unused[:_NAMES_SHOWN]), more)
    for change, rows in notes.changes.items():
        log.info("Rows with %s: %d.", change, rows)
    if notes.identifiers and identifiers == "redact":
        log.info("Redacted, as in training: %s.", ", ".join(sorted(notes.identifiers)))


def _as_options(message: str) -> str:
    """The readers speak of a source's keys."""
    return re.sub(r"`(encoding|table|row_per)`", lambda key: f"`--{key[1].replace('_', '-')}`", message)
