"""What each prompt is made of, in an order that asking for more rows leaves as it is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import xxhash

from tiertune.config.generation import EXAMPLES
from tiertune.data.content import serialised
from tiertune.data.fields import is_blank, look_up
from tiertune.data.generated import VariableRow, group_of, variable_rows
from tiertune.data.identifiers import redact_within
from tiertune.data.notes import Notes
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
    """`name` seeds its requests: its number in the matrix's sequence, or the id of its row of the file."""

    name: str
    variables: Json
    group: str | None
    place: Json | None = None
    """The file and line of that row."""

    @property
    def made_from(self) -> list[str]:
        return [self.name] if self.place else []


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

    return Cells(each(), None, next(each()), [])


def _of_file(job: Generate, scratch: Path, spill: IO[bytes]) -> Cells:
    config, marks, notes = job.project.config, Marks.read(), Notes()
    cells = Spill[Cell](spill)
    absent, asked = _needed_fields(job), _prompt_fields(job)
    skipped, first_fault = Counter[Reason](), ""
    for row in variable_rows(job.ingest, scratch, notes):
        try:
            if isinstance(row.fields, dict):
                absent = absent_fields(row.fields, absent)
            cell = _cell(job, row, asked, marks)
            if (number := draw_number(config.seed, cell.name)) in cells:
                raise Rejected(Reason.DUPLICATE)
            cells[number] = cell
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
    return [field for field in fields if field != EXAMPLES]


def _needed_fields(job: Generate) -> list[str]:
    judge, group_by = job.generation.judge, job.source.group_by
    grouping = [field_path(group_by.strip("{}"))] if group_by else []
    return [*_prompt_fields(job), *(Template(judge.rubric).fields if judge else ()), *grouping]


def _refuse_absent(job: Generate, absent: Sequence[str], problem: str) -> None:
    if absent:
        raise UserError(
            f"{job.config_key}.generate: {problem} '{absent[0]}', which a template or `group_by` names. "
            "Braces that are text are written twice, as {{ and }}."
        )
