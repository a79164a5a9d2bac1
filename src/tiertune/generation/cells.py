"""What each prompt is made of, in an order that asking for more rows leaves as it is."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import xxhash

from tiertune.config.generation import EXAMPLES
from tiertune.data.content import serialised
from tiertune.data.fields import as_text, is_blank, look_up, plain_name
from tiertune.data.generated import VariableRow, group_of, prompt_fields, variable_rows
from tiertune.data.identifiers import redact, redact_within
from tiertune.data.notes import MAX_UNUSED, Notes
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.shapes import absent_fields
from tiertune.data.templates import Template, field_path
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.generation.matrix import Matrix
from tiertune.generation.spill import Spill
from tiertune.jobs.forgotten import Marks
from tiertune.jobs.generation import Generate

_ASKED_FOR = (Reason.FORGOTTEN, Reason.IDENTIFIER, Reason.DUPLICATE)


@dataclass(frozen=True, slots=True)
class Cell:
    """`name` seeds its requests: its number in the matrix's sequence, or the id of its row of the file.

    Rows that ask the same have one id, and then a number after it.
    """

    name: str
    variables: Json
    group: str | None
    place: Json | None = None
    """The file and line of that row."""

    @property
    def made_from(self) -> list[str]:
        return [self.name.partition("-")[0]] if self.place else []


@dataclass(frozen=True)
class Cells:
    """`count` is None for a matrix, which has no end."""

    each: Iterator[Cell]
    count: int | None
    first: Cell
    warnings: list[str]


def draw_number(*parts: object) -> int:
    """A random number of 64 bits, which nothing but the parts decides."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode())


def cells_of(job: Generate, scratch: Path, stack: ExitStack) -> Cells:
    if not job.generation.variables_path:
        return _of_matrix(job)
    return _of_file(job, scratch, stack.enter_context(TemporaryFile(dir=scratch)))


def _of_matrix(job: Generate) -> Cells:
    generation, key = job.generation, f"{job.config_key}.generate"
    matrix = Matrix(generation.matrix, generation.exclusions)
    for name, value in matrix.impossible_values():
        raise UserError(f"{key}.exclude leaves no cell in which `{name}` is {value!r}.")
    _refuse_absent(job, absent_fields(generation.matrix, _needed_fields(job)), "`variables` has no")

    def each() -> Iterator[Cell]:
        for number, values in enumerate(matrix.cells(job.project.config.seed)):
            yield Cell(str(number), values, group_of(values, job.source.group_by))

    return Cells(each(), None, next(each()), _warn_of_unused(job, generation.matrix, "variables"))


def _of_file(job: Generate, scratch: Path, spill: IO[bytes]) -> Cells:
    config, marks, notes = job.project.config, Marks.read(), Notes()
    cells = Spill[Cell](spill)
    absent, asked = _needed_fields(job), _prompt_fields(job)
    skipped, first_fault = Counter[Reason](), ""
    seen, alike, columns = set[int](), Counter[str](), dict[str, None]()
    for row in variable_rows(job.ingest, scratch, notes):
        try:
            if isinstance(row.fields, dict):
                absent = absent_fields(row.fields, absent)
                columns |= dict.fromkeys(row.fields if len(columns) < MAX_UNUSED else ())
            cell = _cell(job, row, asked, marks)
            whole = draw_number(sorted((name, as_text(value)) for name, value in cell.variables.items()))
            if whole in seen:
                raise Rejected(Reason.DUPLICATE)
            seen.add(whole)
            alike[cell.name] += 1
            cell = replace(cell, name=f"{cell.name}-{alike[cell.name]}")
            cells[draw_number(config.seed, cell.name)] = cell
        except Rejected as rejected:
            skipped[rejected.reason] += 1
            if rejected.reason not in _ASKED_FOR:
                first_fault = first_fault or f"{row.record.file}, line {row.record.line}: {rejected.reason}"

    key, path = f"{job.config_key}.generate.variables", job.generation.variables_path
    _refuse_absent(job, absent, f"no row of {path} has the field")
    read, reasons = len(cells) + skipped.total(), ", ".join(f"{why}: {n}" for why, n in skipped.items())
    left_out = f"{skipped.total()} of the {read} rows of {path} are not asked ({reasons})."
    left_out += f" The first at fault: {first_fault}." * bool(first_fault)
    faults = sum(count for reason, count in skipped.items() if reason not in _ASKED_FOR)
    if not len(cells) or faults / read > config.data.max_rejected_fraction:
        raise UserError(f"{key}: {left_out} Mend them, or raise data.max_rejected_fraction.")
    order = cells.in_order()
    warnings = notes.all_warnings() + [left_out] * bool(skipped)
    if not job.generation.check:  # It may read any column.
        warnings += _warn_of_unused(job, columns, f"columns of {path}")
    return Cells(map(cells.__getitem__, order), len(order), cells[order[0]], warnings)


def _cell(job: Generate, row: VariableRow, asked: Sequence[str], marks: Marks) -> Cell:
    record, fields, identifiers = row.record, row.fields, job.project.config.data.identifiers
    if marks and marks.receipt_for(record.keys()):
        raise Rejected(Reason.FORGOTTEN)
    if isinstance(fields, Rejected):
        raise fields
    values = [look_up(fields, field) for field in asked]
    if all(map(is_blank, values)):
        raise Rejected(Reason.NO_PROMPT)
    serialised(values)
    if job.source.group_by and not record.group:
        raise Rejected(Reason.NO_GROUP)
    if identifiers != "count":
        fields = redact_within(fields)
        if identifiers == "drop" and [look_up(fields, field) for field in asked] != values:
            raise Rejected(Reason.IDENTIFIER)
    return Cell(str(record.id), fields, record.group, {"file": record.file, "line": record.line})


def _prompt_fields(job: Generate) -> list[str]:
    generation = job.generation
    fields = [*Template(generation.prompt).fields, *Template(generation.system or "").fields]
    if bool(generation.examples) != (EXAMPLES in fields):
        raise UserError(
            f"{job.config_key}.generate: `examples` and `{{examples}}` in the prompt go together."
        )
    if generation.variables_path and not {*fields} - {EXAMPLES}:
        raise UserError(f"{job.config_key}.generate.prompt uses no column of the file. Write one in braces.")
    return prompt_fields(generation)


def _needed_fields(job: Generate) -> list[str]:
    judge, group_by = job.generation.judge, job.source.group_by
    grouping = [field_path(group_by.strip("{}"))] if group_by else []
    return [*_prompt_fields(job), *(Template(judge.rubric).fields if judge else ()), *grouping]


def _warn_of_unused(job: Generate, names: Iterable[str], what: str) -> list[str]:
    source = job.source
    templates = filter(None, (source.prompt, source.response, source.reasoning, source.text, source.system))
    named = [*_needed_fields(job), *(field for text in templates for field in Template(text).fields)]
    named += [*source.ignore_columns, *job.ingest.subgroups, "_file", "_key"]
    used = {plain_name(part) for field in named for part in (field, field.partition(".")[0])}
    unused = ", ".join(redact(name) for name in names if plain_name(name) not in used)
    return [
        f"no template uses these {what}: {unused}. If that is meant, put them in `ignore_columns`."
    ] * bool(unused)


def _refuse_absent(job: Generate, absent: Sequence[str], problem: str) -> None:
    if absent:
        raise UserError(
            f"{job.config_key}.generate: {problem} '{absent[0]}', which a template or `group_by` names. "
            "Braces that are text are written twice, as {{ and }}."
        )
