"""What `doctor` says of a generated source. It makes the run's first request, and keeps nothing."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tiertune.config import Config
from tiertune.findings import Finding
from tiertune.generation.asking import Budget
from tiertune.generation.cells import Cell, cells_of
from tiertune.generation.examples import Examples
from tiertune.generation.exchange import MAY_PASS, Reply
from tiertune.generation.filling import Filled, Filler
from tiertune.generation.progress import Progress
from tiertune.generation.replies import ReplyReader
from tiertune.jobs.generation import Generate
from tiertune.jobs.journal import Journal


def try_one_request(whole: Generate) -> Iterator[Finding]:
    """The jobs that it needs must be built. A judge is asked too, if the reply gets that far."""
    job = Generate(replace(whole.project, config=_asking_once(whole)), whole.name)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="tiertune-")))
        cells = cells_of(job, scratch, stack)
        reader = ReplyReader(job, cells.first.variables)
        examples = Examples(job, scratch, stack) if job.generation.examples else None
        journal = stack.enter_context(Journal.open(scratch / "replies.jsonl"))
        budget = Budget(job, journal, tries=1)
        filler = Filler(job, reader, examples, journal, budget, Progress(job.name, 1, 1, journal, budget))
        started = time.monotonic()
        filled = asyncio.run(_fill(filler, cells.first))
        seconds = time.monotonic() - started
        entries = filter(None, map(journal.get, filled.exchanges))
        replies = [Reply(**entry["reply"]) for entry in entries if "reply" in entry]

    for (role, asker), reply in zip(filler.askers.items(), replies, strict=False):
        name = asker.teacher.model
        if reply.finish in MAY_PASS:
            yield Finding(False, f"{role.capitalize()}: {name} gave no reply: {reply.finish}.")
            return
        calls = f", which the server calls {reply.model}," if reply.model not in (None, name) else ""
        counts = f"read {reply.prompt_tokens:,} tokens and wrote {reply.completion_tokens:,}"
        yield Finding(
            True, f"{role.capitalize()}: {name}{calls} {counts if reply.prompt_tokens else 'answered'}."
        )
    outcome = "passed" if filled.rows else f"was refused ({filled.refusals[0]})"
    unasked = ", and the judge was not asked" * (len(replies) < len(filler.askers))
    yield Finding(
        True,
        f"Reply: it {outcome} after {seconds:.1f} s{unasked}. One reply gives no pass rate: start with a "
        "small `rows`, whose replies a larger run reuses.",
    )


async def _fill(filler: Filler, cell: Cell) -> Filled:
    try:
        return await filler.fill(cell)
    finally:
        for asker in filler.askers.values():
            await asker.close()


def _asking_once(job: Generate) -> Config:
    config = job.project.config
    generation = job.generation.model_copy(update={"attempts": 1, "samples": 1, "pairs": False})
    sources = config.data.sources | {job.name: job.source.model_copy(update={"generate": generation})}
    return config.model_copy(update={"data": config.data.model_copy(update={"sources": sources})})
