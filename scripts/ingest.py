"""Read one source into rows of content and rejections."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.data.eval_ids import read_eval_ids
from tiertune.data.ingestion import Row, SourceReader, filter_rows, lines, screen_identifiers
from tiertune.data.notes import Notes
from tiertune.errors import exit_on_user_error
from tiertune.jobs.data import NOTES, ROWS, Ingest
from tiertune.pools import on_pool


def ingest(job: Ingest, work: Work) -> None:
    notes = Notes()
    eval_ids = read_eval_ids(job.eval_id_files().values(), partial(notes.warn_of_file, "eval_ids"))
    reader = SourceReader(
        job.source,
        job.config_key,
        job.files(),
        work.scratch,
        notes,
        benchmark=job.is_benchmark,
        label_lists=job.has_label_lists,
        subgroups=job.subgroups,
    )

    def screened(rows: list[Row]) -> list[Row]:
        filter_rows(rows, job.source)
        if not job.is_benchmark:
            screen_identifiers(rows, job.project.config.data.identifiers, notes)
        return rows

    # RE2 searches one batch outside Python's lock while the next is read.
    with (work.out / ROWS).open("wb", buffering=2**20) as file, ThreadPoolExecutor(1) as thread:
        for rows in on_pool(screened, reader.batches(eval_ids), thread, 1):
            file.writelines(lines(rows))
    notes.write(work.out / NOTES)


if __name__ == "__main__":
    with exit_on_user_error():
        job = Ingest.from_command_line()
        run(job, partial(ingest, job))
