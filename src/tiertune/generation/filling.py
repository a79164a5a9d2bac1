"""One cell's rows: ask, check, and ask again until an attempt gives some."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tiertune.config.generation import EXAMPLES
from tiertune.data.content import content_id
from tiertune.data.fields import as_text, look_up
from tiertune.data.generated import as_row
from tiertune.data.ingestion import screen_identifiers
from tiertune.data.notes import Notes
from tiertune.data.reasons import Rejected
from tiertune.data.templates import Template, field_path
from tiertune.files import Json
from tiertune.generation import judging
from tiertune.generation.asking import FORGOTTEN, Asker, Budget, Exchange
from tiertune.generation.cells import Cell, draw_number
from tiertune.generation.examples import Examples
from tiertune.generation.exchange import TOO_LONG, Question
from tiertune.generation.progress import Progress
from tiertune.generation.replies import Draft, Refused, ReplyReader
from tiertune.identity import key
from tiertune.jobs.forgotten import Marks
from tiertune.jobs.generation import Generate
from tiertune.jobs.journal import Journal
from tiertune.records import Message

_SEEDS = 2**31 - 1
"""What every server takes."""


@dataclass
class Filled:
    """What became of a cell. `exchanges` are ids in the journal."""

    rows: list[Json] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    exchanges: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)


@dataclass
class _Sample:
    """`exchanges` are the teacher's and then the judge's. One that `is_wrong` can be a pair's worse side."""

    exchanges: list[Exchange]
    draft: Draft | None = None
    refusal: str | None = None
    is_wrong: bool = False


class Filler:
    """A cell's requests depend on the cell and on its earlier replies alone, never on timing."""

    def __init__(
        self,
        job: Generate,
        reader: ReplyReader,
        examples: Examples | None,
        journal: Journal,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self._config, self._generation = job.project.config, job.generation
        self._reader, self._examples, self._journal, self._progress = reader, examples, journal, progress
        self._marks, self._subgroups, generation = Marks.read(), job.ingest.subgroups, job.generation
        self.askers = {role: Asker(job, role, journal, budget, self._marks) for role in generation.teachers}
        if generation.judge:
            self.askers.setdefault("judge", self.askers["teacher"])
        self._prompt, self._system = Template(generation.prompt), Template(generation.system or "")
        self._rubric = Template(generation.judge.rubric if generation.judge else "")
        self._schema = generation.reply_schema or ({} if generation.wants_json else None)
        self._turn = asyncio.Lock()
        self._attempts = generation.attempts if generation.teacher.temperature or examples else 1

    async def fill(self, cell: Cell) -> Filled:
        filled = Filled()
        for attempt in range(self._attempts):
            seed = (self._config.seed, cell.name, attempt)
            text, filled.examples = self._examples.drawn(*seed) if self._examples else ("", [])
            messages = self._messages(cell.variables | ({EXAMPLES: text} if text else {}))
            made_from, first_seed = cell.made_from + filled.examples, draw_number(*seed)
            questions = (
                Question(messages, (first_seed + number) % _SEEDS, self._schema)
                for number in range(self._generation.samples)
            )
            samples = await self._all(
                [asyncio.ensure_future(self._sample(cell, one, made_from)) for one in questions]
            )
            filled.rows = self._rows(cell, samples, made_from)
            for sample in samples:
                filled.exchanges += (exchange.id for exchange in sample.exchanges)
                filled.refusals += filter(None, [sample.refusal])
                is_new = any(each.is_new for each in sample.exchanges)
                self._progress.count(sample.refusal, is_new=is_new, is_first=not attempt, of=len(samples))
            # Only other examples make a prompt shorter.
            if filled.rows or (samples[0].refusal == TOO_LONG and not self._examples):
                break
        return filled

    @staticmethod
    async def _all(tasks: Sequence[asyncio.Future[_Sample]]) -> list[_Sample]:
        """One that is stopped by a cap leaves the others to end."""
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    def _messages(self, variables: Json) -> list[Message]:
        system, prompt = (one.render(partial(look_up, variables)) for one in (self._system, self._prompt))
        asked: list[Message] = [{"role": "user", "content": prompt}]
        return [{"role": "system", "content": system}, *asked] if system else asked

    async def _sample(self, cell: Cell, question: Question, made_from: list[str]) -> _Sample:
        written = await self.askers["teacher"].ask(question, made_from, cell.group)
        if written.is_new and self._generation.teacher.url:
            # Replies that came together take turns, so that new requests leave between their checks.
            async with self._turn:
                await asyncio.sleep(0)
        sample = _Sample([written])
        try:
            draft = self._reader.read(written.reply, question.messages[-1]["content"], cell.variables)
            self._refuse_if_forgotten(draft.content, [written])
            sample.draft, sample.is_wrong = draft, True
            self._reader.check(draft, cell.variables, written.id)
            if judge := self.askers.get("judge"):
                rubric = self._rubric.render(partial(look_up, cell.variables))
                asked = judging.question_for_judge(rubric, draft.fields, question.seed)
                sample.exchanges.append(verdict := await judge.ask(asked, [written.id], cell.group))
                judging.refuse_unless_passed(verdict.reply)
            sample.is_wrong = False
        except Refused as refused:
            sample.refusal = str(refused)
            sample.is_wrong &= len(sample.exchanges) == 1 or sample.refusal == judging.FAILED
        return sample

    def _rows(self, cell: Cell, samples: list[_Sample], made_from: list[str]) -> list[Json]:
        rows: dict[str, Json] = {}
        wrong = [sample for sample in samples if sample.is_wrong]
        for sample in (sample for sample in samples if sample.refusal is None):
            assert sample.draft
            content, behind = sample.draft.content, sample.exchanges[:1]
            try:
                if self._generation.pairs:
                    content, behind = _paired(content, behind, wrong)
                    self._refuse_if_forgotten(content, behind)
                if (row_id := self._row_id(content)) in rows:
                    raise Refused("the same as another sample")
            except Refused as refused:
                sample.refusal = str(refused)
                continue
            rows[row_id] = {
                "id": row_id,
                "from": [*made_from, *self.askers["teacher"].made_from],
                "replies": [exchange.id for exchange in behind],
                **self._about(cell, sample.draft),
                "content": content,
            }
        return list(rows.values())

    def _about(self, cell: Cell, draft: Draft) -> Json:
        """Of a file's row it keeps the place, since its other columns were not asked for."""
        about: Json = {"cell": cell.place or cell.variables}
        about |= {name: value for name, value in (("group", cell.group), ("unused", draft.unused)) if value}
        for column in self._subgroups:
            values = about.setdefault("subgroups", {})
            with suppress(Rejected):
                value = as_text(look_up(draft.fields | cell.variables, field_path(column)))
                if value := " ".join(value.split()):
                    values[column] = value.encode(errors="replace").decode()
        return about

    def _row_id(self, content: Json) -> str:
        """As the corpus will have it."""
        row = as_row({"id": content_id(content)}, content)
        if self._config.data.identifiers != "count":
            screen_identifiers([row], self._config.data.identifiers, Notes())
        return str(row.place["id"])

    def _refuse_if_forgotten(self, content: Json, behind: list[Exchange]) -> None:
        """A teacher may write a forgotten row again."""
        if self._marks and self._marks.receipt_for([key("id", self._row_id(content))]):
            for exchange in behind:
                self._journal.erase(exchange.id)
            raise Refused(FORGOTTEN.finish)


def _paired(content: Json, behind: list[Exchange], wrong: list[_Sample]) -> tuple[Json, list[Exchange]]:
    """Takes out of `wrong` the first with the same question and another answer."""
    turns = content.get("messages", [])
    for sample in wrong:
        other = sample.draft.content.get("messages", []) if sample.draft else []
        if other and other[:-1] == turns[:-1] and other != turns:
            wrong.remove(sample)
            return content | {"rejected": other[-1]}, [*behind, sample.exchanges[0]]
    raise Refused("no failing sample to pair it with")
