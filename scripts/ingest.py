"""Read one source into rows of content and rejections."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from tiertune.chain.environment import usable_cores
from tiertune.chain.runner import Work, run
from tiertune.data.images.files import ImageFile, store_images
from tiertune.data.ingestion import lines
from tiertune.data.notes import Notes
from tiertune.data.source_rows import ingested_rows, named_images
from tiertune.errors import RUN_AGAIN, UserError, exit_on_user_error
from tiertune.files import remove, sha256_json, write_json
from tiertune.jobs.data import NOTES, ROWS, Ingest
from tiertune.jobs.image_files import IMAGE_FILES, ImageFiles, changed_image, image_digests
from tiertune.records import IMAGES


class HasImages(Exception):
    """The source's image files belong in its key. Text alone is spared the reading that finds them."""


def ingest(job: Ingest, image_files: ImageFiles | None, work: Work) -> None:
    def start_again(_: ImageFile) -> NoReturn:
        raise HasImages

    notes = Notes()
    with (work.out / ROWS).open("wb", buffering=2**20) as file:
        for rows in ingested_rows(job, work.scratch, notes, start_again if image_files is None else None):
            file.writelines(lines(rows))
            if image_files is not None and not job.is_benchmark:
                store_images(
                    (image for row in rows for image in row.kept_images), work.out / IMAGES, usable_cores()
                )
    notes.write(work.out / NOTES)
    if image_files is not None:
        if change := changed_image(image_files, job.project.digests):
            raise UserError(f"While {job.label} was at work, {change}. {RUN_AGAIN}")
        write_json(work.out / IMAGE_FILES, image_files)


def ingest_with_images(job: Ingest) -> None:
    remove(job.request().unfinished)
    with TemporaryDirectory(prefix="tiertune-") as scratch:
        image_files = image_digests(named_images(job, Path(scratch)), job.project.digests)
    run(job, partial(ingest, job, image_files), found={IMAGES: sha256_json(image_files)})


if __name__ == "__main__":
    with exit_on_user_error():
        job = Ingest.from_command_line()
        try:
            run(job, partial(ingest, job, None))
        except HasImages:
            ingest_with_images(job)
