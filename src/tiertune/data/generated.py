"""The rows of a generated source: those that `generate` made, and those of its file of variables."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from tiertune.config.generation import EXAMPLES, Generation
from tiertune.data.content import answer_text, prompt_text
from tiertune.data.fields import as_text, look_up, plain_name
from tiertune.data.ingestion import Row
from tiertune.data.limits import Unreadable
from tiertune.data.notes import Notes
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints, RawRow
from tiertune.data.reasons import Rejected
from tiertune.data.templates import Template, field_path
from tiertune.errors import UserError
from tiertune.files import Json, read_jsonl
from tiertune.identity import RawRecord, folded, group_digest, values_in
from tiertune.jobs.data import Ingest
from tiertune.jobs.generation import GENERATED

_BATCH_ROWS = 500


def generated_batches(job: Ingest, notes: Notes) -> Iterator[list[Row]]:
    generate = job.generator
    side = "train" if generate.generation.examples else job.source.split
    notes.warnings += generate.summary.warnings
    notes.subgroups.update(dict.fromkeys(job.subgroups, 0))

    def row(line: int, made: Json) -> Row:
        place = {"file": GENERATED, "line": line} | ({} if side == "auto" else {"split": side})
        place |= {key: made[key] for key in ("group", "subgroups", "id", "from") if key in made}
        notes.subgroups.update(made.get("subgroups", {}).keys())
        notes.count_unused(made.get("unused", ()))
        return as_row(place, made["content"])

    rows = (row(*numbered) for numbered in enumerate(read_jsonl(generate.folder / GENERATED), 1))
    return iter(lambda: list(islice(rows, _BATCH_ROWS)), [])


def as_row(place: Json, content: Json) -> Row:
    return Row(place, "\n".join(filter(None, (prompt_text(content), answer_text(content)))), content)


def group_of(fields: Json, group_by: str | None) -> str | None:
    return group_digest(as_text(look_up(fields, field_path(group_by.strip("{}"))))) if group_by else None


@dataclass(frozen=True, slots=True)
class VariableRow:
    record: RawRecord
    fields: Json | Rejected


def prompt_fields(generation: Generation) -> list[str]:
    """The variables that the teacher is shown."""
    fields = (*Template(generation.prompt).fields, *Template(generation.system or "").fields)
    return [field for field in fields if field != EXAMPLES]


def variable_rows(job: Ingest, scratch: Path, notes: Notes) -> Iterator[VariableRow]:
    source, generation = job.source, job.generator.generation
    asked = prompt_fields(generation)
    wanted = {plain_name(field.partition(".")[0]) for field in asked}

    def fits(columns: Collection[str]) -> bool:
        return not wanted.isdisjoint(map(plain_name, columns))

    for name, path in job.files().items():
        warn = partial(notes.warn_of_file, name)
        hints = Hints(fits, warn, source.encoding, source.table, source.columns, source.row_per)
        try:
            yield from (_variable_row(job, name, raw, asked) for raw in read_rows(path, hints, scratch))
        except Unreadable as error:
            where = f"{path}, line {error.line}" if error.line else path
            raise UserError(f"{job.config_key}.generate.variables: cannot read {where}: {error}") from None


def _variable_row(job: Ingest, file: str, raw: RawRow, asked: Collection[str]) -> VariableRow:
    """Its id comes from what the teacher is shown, so an export with other columns asks nothing again."""
    record, fields = partial(RawRecord, job.name, file, raw.line), raw.fields
    try:
        if isinstance(fields, Rejected):
            raise fields
        group = group_of(fields, job.source.group_by)
        shown = sorted({(field, as_text(look_up(fields, field))) for field in asked})
    except Rejected as rejected:
        return VariableRow(record(None, None, "", [folded(raw.text)] if raw.text else []), rejected)
    row_id = hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]
    values = list(filter(None, map(folded, values_in(fields))))
    return VariableRow(record(row_id, group, "\n".join(values), values), fields)
