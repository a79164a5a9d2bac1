"""Read one source into rows of content and rejections."""

from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.data.ingestion import lines
from tiertune.data.notes import Notes
from tiertune.data.source_rows import ingested_rows
from tiertune.errors import exit_on_user_error
from tiertune.jobs.data import NOTES, ROWS, Ingest


def ingest(job: Ingest, work: Work) -> None:
    notes = Notes()
    with (work.out / ROWS).open("wb", buffering=2**20) as file:
        for rows in ingested_rows(job, work.scratch, notes):
            file.writelines(lines(rows))
    notes.write(work.out / NOTES)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Ingest.from_command_line()
        run(job, partial(ingest, job))
