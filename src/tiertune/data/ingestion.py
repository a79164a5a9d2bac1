"""One source's files to `rows.jsonl`: a line for every row read, with its content or why it was rejected."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path

from tiertune.config.data import Source
from tiertune.data.content import answer_text, content_id, prompt_text, serialised, system_text
from tiertune.data.fields import as_text, look_up, plain_name
from tiertune.data.identifiers import find_identifiers, redact, redact_within
from tiertune.data.images.files import ImageFile, ImageFinder, ImageNames, is_encoded_image
from tiertune.data.keywords import keyword_pattern
from tiertune.data.limits import Unreadable
from tiertune.data.notes import Notes
from tiertune.data.patterns import matches
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.recognition import what_is_missing, what_no_template_mends
from tiertune.data.shapes import Shaper, absent_fields
from tiertune.data.templates import field_path
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.identity import folded, group_digest, values_in

_BATCH_CHARS = 2**20
_BYTES_PER_CHAR = 64
"""What a row's own copy of an image counts for in a batch."""
_COLUMNS_SHOWN = 40


@dataclass(slots=True)
class Row:
    """`text` is what the filters read: the prompt and the answer.

    A malformed row keeps no text, since nothing tells which of its columns the config meant to use.
    """

    place: Json
    text: str
    content: Json | None = None
    cells: list[str] = field(default_factory=list)
    """Only on request, and never stored."""
    images: Sequence[ImageFile] = ()

    @property
    def kept_images(self) -> Iterable[tuple[str, ImageFile]]:
        """With their names in the corpus."""
        if not self.content or "reason" in self.place:
            return ()
        return zip(self.content.get("images", ()), self.images, strict=True)

    def reject(self, reason: Reason) -> None:
        self.place.setdefault("reason", reason)


class SourceReader:
    def __init__(
        self,
        source: Source,
        config_key: str,
        files: Mapping[str, Path],
        scratch: Path,
        notes: Notes,
        *,
        benchmark: bool,
        label_lists: bool = False,
        subgroups: Sequence[str] = (),
        with_cells: bool = False,
        name_image: Callable[[ImageFile], str] | None = None,
    ) -> None:
        self._source, self._config_key, self._notes, self._benchmark = source, config_key, notes, benchmark
        self._files, self._scratch, self._subgroups = files, scratch, subgroups
        self._shaper = Shaper(
            source, notes, self._read_again, benchmark=benchmark, label_lists=label_lists, subgroups=subgroups
        )
        notes.subgroups.update(dict.fromkeys(subgroups, 0))
        self._with_cells, self._name_image = with_cells, name_image or ImageNames()
        self._ids_met: set[str] = set()

    def batches(self, eval_ids: Collection[str]) -> Iterator[list[Row]]:
        batch, chars = [], 0
        for name, path in self._files.items():
            for row in self._file_rows(name, path, eval_ids):
                batch.append(row)
                chars += len(row.text) + sum(map(len, row.cells)) + 100
                chars += sum(len(image.data) for image in row.images) // _BYTES_PER_CHAR
                if chars > _BATCH_CHARS:
                    yield batch
                    batch, chars = [], 0
        yield batch
        if self._source.eval_ids and (unmet := len(eval_ids) - len(self._ids_met)):
            problem = f"{unmet} of the {len(eval_ids)} eval_ids are no row's `{self._source.eval_ids.field}`"
            if not self._ids_met:
                raise UserError(
                    f"{self._config_key}: {problem}. Set eval_ids.field to the field that has them."
                )
            self._notes.warnings.append(f"{problem}.")

    def _raw_rows(self, path: Path, warn: Callable[[str], None], scratch: Path) -> Iterator[RawRow]:
        source = self._source
        hints = Hints(self._shaper.fits, warn, source.encoding, source.table, source.columns, source.row_per)
        try:
            rows = read_rows(path, hints, scratch)
            if (first := next(rows, None)) is None:
                raise Unreadable("it holds no rows. Export it again, or take it out of the source.")
            yield first
            yield from rows
        except Unreadable as error:
            where = f"{path}, line {error.line}" if error.line else path
            raise UserError(f"{self._config_key}: cannot read {where}: {error}") from None

    def _read_again(self) -> Iterator[Json]:
        """While a file is being read, so its unpacked copy must not be overwritten."""
        scratch = self._scratch / "again"
        scratch.mkdir(exist_ok=True)
        for path in self._files.values():
            rows = self._raw_rows(path, lambda _: None, scratch)
            yield from (raw.fields for raw in rows if isinstance(raw.fields, dict))

    def _file_rows(self, name: str, path: Path, eval_ids: Collection[str]) -> Iterator[Row]:
        warn = partial(self._notes.warn_of_file, name)
        finder = ImageFinder(path.parent, self._source.image_folders)
        columns: dict[str, None] = {}
        absent, recognised = self._shaper.fields, False
        for raw in self._raw_rows(path, warn, self._scratch):
            if isinstance(raw.fields, dict):
                if len(columns) < _COLUMNS_SHOWN:
                    columns |= dict.fromkeys(raw.fields)
                raw.fields["_file"] = name
                recognised = recognised or self._shaper.fits(raw.fields)
                if absent:
                    with suppress(Rejected):
                        absent = absent_fields(raw.fields, absent)
            row = self._row(name, raw, eval_ids, finder)
            if self._with_cells:
                row.cells = _cells(raw, row.images)
            yield row
        if columns and (absent or not (recognised or self._source.prompt or self._source.text)):
            raise UserError(self._misfit(path, list(columns)[:_COLUMNS_SHOWN], absent))

    def _row(self, name: str, raw: RawRow, eval_ids: Collection[str], finder: ImageFinder) -> Row:
        place: Json = {"file": name, "line": raw.line}
        images: list[ImageFile] = []
        if self._source.split == "test" and not self._benchmark:
            place["split"] = "test"
        try:
            if isinstance(raw.fields, Rejected):
                raise raw.fields
            if side := self._side(raw.fields, eval_ids):
                place["split"] = side
            group_by = self._source.group_by
            if group_by and (group := _group(raw.fields, group_by)):
                place["group"] = group
            content = self._shaper.content(raw.fields)
            if group_by and "group" not in place:
                raise Rejected(Reason.NO_GROUP)
            if self._subgroups:
                place["subgroups"] = self._subgroup_values(raw.fields)
            if "images" in content:
                images = list(map(finder.find, content["images"]))
                if paths := [image.path.as_posix() for image in images if image.path]:
                    place["image_files"] = paths  # For `trace`, once a file has changed or gone.
                content["images"] = list(map(self._name_image, images))
            place["id"] = content_id(content)
        except Rejected as rejected:
            place |= {"reason": rejected.reason} | ({"detail": rejected.detail} if rejected.detail else {})
            return Row(place, "", images=images)
        text = "\n".join(filter(None, (prompt_text(content), answer_text(content))))
        return Row(place, text, content, images=images)

    def _subgroup_values(self, fields: Json) -> dict[str, str]:
        """A cell that cannot be read has no value: a column for reports must not cost a training row."""
        values = {}
        for column in self._subgroups:
            with suppress(Rejected):
                if value := " ".join(as_text(look_up(fields, field_path(column))).split()):
                    values[column] = value.encode(errors="replace").decode()
        self._notes.subgroups.update(values.keys())
        return values

    def _side(self, fields: Json, eval_ids: Collection[str]) -> str | None:
        if self._source.eval_ids:
            row_id = as_text(look_up(fields, field_path(self._source.eval_ids.field))).strip()
            if row_id in eval_ids:
                self._ids_met.add(row_id)
                return "eval"
        elif self._benchmark:
            return "eval"
        return None if self._source.split == "auto" else self._source.split

    def _misfit(self, path: Path, columns: list[str], absent: list[str]) -> str:
        names = shown_columns(columns)
        found = f"Its columns are: {', '.join(names)}."
        if absent:
            nearest = get_close_matches(absent[0], names, n=1)
            hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
            return f"{self._config_key}: no row of {path} has the field '{absent[0]}'.{hint} {found}"
        used = set(map(plain_name, columns)) - set(map(plain_name, self._source.ignore_columns))
        unknown = f"{self._config_key}: the shape of {path} is not recognised."
        if cause := what_no_template_mends(used):
            return f"{unknown} {cause} {found}"
        return (
            f"{unknown} {what_is_missing(used)} {found} If those are not names, "
            "add a header row, or name the columns with `columns: [...]`. Otherwise add these lines to the "
            'source, each with its column in the braces, or `text: "{...}"` alone for plain text:\n'
            '  prompt: "{...}"\n  response: "{...}"'
        )


def shown_columns(columns: Sequence[str]) -> list[str]:
    """A table without a header has data for names, which no log may quote."""
    return [
        name if re.fullmatch(r"[^@]{1,40}", name) and redact(name) == name else "(text)"
        for name in columns[:_COLUMNS_SHOWN]
    ]


def filter_rows(rows: list[Row], source: Source) -> None:
    if source.keywords:
        for row, match in zip(
            rows, matches([row.text for row in rows], keyword_pattern(source.keywords)), strict=True
        ):
            if not match:
                row.reject(Reason.NO_KEYWORD)
    for row in rows:
        if source.min_chars and len(row.text) < source.min_chars:
            row.reject(Reason.TOO_SHORT)
        elif source.max_chars and len(row.text) > source.max_chars:
            row.reject(Reason.TOO_LONG)


def screen_identifiers(rows: list[Row], action: str, notes: Notes) -> None:
    """Unless they are only counted, identifiers are also kept out of the rejected rows in the store."""
    texts = [f"{row.text}\n{system_text(row.content)}" if row.content else row.text for row in rows]
    for row, kinds in zip(rows, find_identifiers(texts), strict=True):
        if kinds and "reason" not in row.place:
            notes.identifiers.update(kinds)
        if action != "count" and "subgroups" in row.place:
            row.place["subgroups"] = {
                name: redact_within(value, name) for name, value in row.place["subgroups"].items()
            }
        if kinds and row.content and action != "count":
            row.content = redact_within(row.content)
            row.place["id"] = content_id(row.content)
            if action == "drop":
                row.reject(Reason.IDENTIFIER)


def lines(rows: Iterable[Row]) -> Iterator[bytes]:
    return (serialised(row.place | (row.content or {})) + b"\n" for row in rows)


def _group(fields: Json, group_by: str) -> str | None:
    return group_digest(as_text(look_up(fields, field_path(group_by.strip("{}")))))


def _cells(raw: RawRow, images: Sequence[ImageFile]) -> list[str]:
    """An image that the row holds itself counts as its digest."""
    if isinstance(raw.fields, Rejected):
        return [folded(raw.text)] if raw.text else []
    values = values_in([value for name, value in raw.fields.items() if name != "_file"])
    if held := [image.data_digest for image in images if image.data]:
        values = chain(filterfalse(is_encoded_image, values), held)
    return list(filter(None, map(folded, values)))
