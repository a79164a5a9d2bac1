"""A source's rows with all that its config asks for done to them: for `ingest`, and for `trace` to search."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tiertune.data.eval_ids import read_eval_ids
from tiertune.data.generated import generated_batches, variable_rows
from tiertune.data.images.files import ImageFile, ImageNames
from tiertune.data.ingestion import Row, SourceReader, filter_rows, screen_identifiers
from tiertune.data.notes import Notes
from tiertune.data.reasons import Reason
from tiertune.identity import RawRecord, folded, text_of
from tiertune.jobs.data import Ingest
from tiertune.jobs.forgotten import Marks
from tiertune.pools import on_pool


def ingested_rows(
    job: Ingest, scratch: Path, notes: Notes, name_image: Callable[[ImageFile], str] | None = None
) -> Iterator[list[Row]]:
    marks = Marks.read()
    for rows in _screened(job, scratch, notes, name_image, with_cells=bool(marks)):
        yield [_unless_forgotten(job, row, marks) for row in rows] if marks else rows


def named_images(job: Ingest, scratch: Path) -> set[Path]:
    """The image files that the rows name, without opening any."""
    batches = ingested_rows(job, scratch, Notes(), lambda _: "")
    return {image.path for rows in batches for row in rows for image in row.images if image.path}


def raw_records(job: Ingest, names: ImageNames | None = None) -> Iterator[RawRecord]:
    """Those of a generated source are its file of variables: the rows themselves are in the store."""
    with TemporaryDirectory(prefix="tiertune-") as scratch:
        if job.source.generate:
            yield from (row.record for row in variable_rows(job, Path(scratch), Notes()))
            return
        for rows in _screened(job, Path(scratch), Notes(), names, with_cells=True):
            yield from (
                _record(job, row, folded(text_of([row.content, row.place.get("image_files")])))
                for row in rows
            )


def _screened(
    job: Ingest,
    scratch: Path,
    notes: Notes,
    name_image: Callable[[ImageFile], str] | None,
    *,
    with_cells: bool,
) -> Iterator[list[Row]]:
    eval_ids = read_eval_ids(job.eval_id_files().values(), partial(notes.warn_of_file, "eval_ids"))
    reader = SourceReader(
        job.source,
        job.config_key,
        job.files(),
        scratch,
        notes,
        benchmark=job.is_benchmark,
        label_lists=job.has_label_lists,
        subgroups=job.subgroups,
        with_cells=with_cells,
        name_image=name_image,
    )

    def screened(rows: list[Row]) -> list[Row]:
        filter_rows(rows, job.source)
        if not job.is_benchmark:
            screen_identifiers(rows, job.project.config.data.identifiers, notes)
        return rows

    batches = generated_batches(job, notes) if job.source.generate else reader.batches(eval_ids)
    # RE2 searches one batch outside Python's lock while the next is read.
    with ThreadPoolExecutor(1) as thread:
        yield from on_pool(screened, batches, thread, 1)


def _unless_forgotten(job: Ingest, row: Row, marks: Marks) -> Row:
    if not marks.receipt_for(_record(job, row, "").keys()):
        return row
    place = {name: row.place[name] for name in ("file", "line", "split") if name in row.place}
    return Row(place | {"reason": Reason.FORGOTTEN}, "")


def _record(job: Ingest, row: Row, text: str) -> RawRecord:
    place = row.place
    known_by = place.get("id"), place.get("group"), text, row.cells
    images = (row.content or {}).get("images", ()), place.get("image_files", ())
    return RawRecord(job.name, place["file"], place["line"], *known_by, *images)
