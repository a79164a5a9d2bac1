"""Fills cells, many at once, until there are enough rows."""

import asyncio
import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

from tiertune.errors import UserError
from tiertune.generation.asking import Budget, Stopped
from tiertune.generation.cells import Cell, Cells, cells_of
from tiertune.generation.examples import Examples
from tiertune.generation.filling import Filled, Filler
from tiertune.generation.progress import Progress, commonest
from tiertune.generation.replies import ReplyReader
from tiertune.generation.spill import Spill
from tiertune.generation.writing import tie_to_replies, write_build
from tiertune.jobs.generation import Generate, GenerationSummary
from tiertune.jobs.journal import Journal, journal_path

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 5


def generate_rows(job: Generate, out: Path, scratch: Path) -> GenerationSummary:
    generation, key, path = job.generation, f"{job.config_key}.generate", journal_path(job.name)
    with ExitStack() as stack:
        cells = cells_of(job, scratch, stack)
        if cells.count and (generation.rows or 0) > (most := cells.count * generation.rows_per_cell):
            raise UserError(
                f"{key}.rows is {generation.rows}, and the file's {cells.count} prompts give at most {most}. "
                "Leave `rows` out to ask for them all, or raise `samples`."
            )
        for warning in cells.warnings:  # Before the hours of asking, and in the data report after them.
            log.warning("%s: %s", job.name, warning)
        reader = ReplyReader(job, cells.first.variables)
        examples = Examples(job, scratch, stack) if generation.examples else None
        journal = stack.enter_context(Journal.open(path))
        budget = Budget(job, journal)
        progress = Progress(job.name, generation.rows, cells.count, journal, budget)
        filler = Filler(job, reader, examples, journal, budget, progress)
        filled = Spill[Filled](stack.enter_context(TemporaryFile(dir=scratch)))
        try:
            asyncio.run(_Run(job, filler, journal, progress, filled).fill(cells))
            if not progress.rows:
                raise Stopped("No reply passed.")
        except Stopped as stopped:
            reasons = f" The commonest refusals: {commonest(progress.reasons)}." * bool(progress.reasons)
            raise UserError(
                f"{progress.line()}. {stopped}{reasons} The replies are kept in {path}."
            ) from None
        log.info(progress.line())
        return write_build(job, map(filled.__getitem__, filled.in_order()), journal, cells.warnings, out)


class _Run:
    """A cell is begun only if it is needed even should all open ones give the most that they can.

    So the cells that are asked are those that one request at a time would ask, and none is wasted.
    """

    def __init__(
        self, job: Generate, filler: Filler, journal: Journal, progress: Progress, filled: Spill[Filled]
    ) -> None:
        self._filler, self._journal, self._progress, self._filled = filler, journal, progress, filled
        generation = job.generation
        self._wanted, self._most = generation.rows, generation.rows_per_cell
        self._at_once = sum(teacher.concurrency for teacher in generation.teachers.values())
        self._open: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Queue[asyncio.Task[None]]()

    async def fill(self, cells: Cells) -> None:
        reporter = asyncio.create_task(self._report())
        try:
            for number, cell in enumerate(cells.each):
                while self._open and (len(self._open) >= self._at_once or self._may_have_enough):
                    await self._wait_for_one()
                if self._may_have_enough:
                    break
                self._open.add(task := asyncio.create_task(self._fill(number, cell)))
                task.add_done_callback(self._ended.put_nowait)
            while self._open:
                await self._wait_for_one()
        except Stopped:
            await asyncio.gather(*self._open, return_exceptions=True)
            raise
        finally:
            for task in (reporter, *self._open):
                task.cancel()
            await asyncio.gather(reporter, *self._open, return_exceptions=True)
            for asker in self._filler.askers.values():
                await asker.close()

    @property
    def _may_have_enough(self) -> bool:
        return self._wanted is not None and self._progress.rows + self._most * len(self._open) >= self._wanted

    async def _wait_for_one(self) -> None:
        self._open.remove(task := await self._ended.get())
        task.result()

    async def _fill(self, number: int, cell: Cell) -> None:
        self._filled[number] = filled = await self._filler.fill(cell)
        for row in filled.rows:
            tie_to_replies(row, self._journal)
        self._progress.rows += len(filled.rows)
        self._progress.cells_done += 1

    async def _report(self) -> None:
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_LINES)
            log.info(self._progress.line())
            await asyncio.to_thread(self._journal.sync)
