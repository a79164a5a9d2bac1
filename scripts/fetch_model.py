"""Pin a tier's base model, download it if it is on the Hub, and record the digest of each of its files."""

import logging
import os
import shutil
from functools import partial
from pathlib import Path

from tiertune.chain.pins import read_pin, write_pin
from tiertune.chain.runner import Work, run
from tiertune.chain.seals import INHERITED
from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import atomic, size_in_words, write_json
from tiertune.jobs.models import FetchModel

log = logging.getLogger("tiertune.fetch_model")


def download(job: FetchModel) -> tuple[list[Path], list[Path]]:
    """The model's files, and its card and licence files."""
    from tiertune.training.download import HubModel, clear_leftovers

    tier = job.tier
    clear_leftovers(tier)
    model = HubModel.look_up(tier, read_pin("models", tier.model, tier.revision))
    if not model.is_cached:
        model.download(weights=False)
        # A cluster's login node fetches for a machine unlike itself, and a teacher is not trained.
        if not os.environ.get("TIERTUNE_FETCH_ONLY") and not job.teacher:
            from tiertune.training.preflight import check_download, refuse

            refuse(check_download(tier, model.folder, model.missing_bytes))
        log.info("Downloading %s (%s)", tier.model, size_in_words(model.missing_bytes))
    files = model.download(weights=True)
    write_pin("models", tier.model, tier.revision, model.commit)
    return files, model.download_notices()


def describe(job: FetchModel, digests: dict[str, str], work: Work) -> None:
    record = {"format_version": 1, "id": job.tier.model, "revision": job.settings().get("revision")}
    write_json(work.out / "model.json", record | {"files": digests})
    for parent in job.sealed_parents().values():
        for label, path in parent.records.items():
            with atomic(work.out / f"{INHERITED}{label}.json") as draft:
                shutil.copyfile(path, draft)


if __name__ == "__main__":
    with exit_on_user_error():
        job = FetchModel.from_command_line()
        job.inputs()  # A folder that does not fit is refused before any download.
        files, notices = (list(job.model_files().values()), []) if job.is_local else download(job)
        digests = {path.name: job.project.digests.of(path) for path in files}
        if "config.json" not in digests:
            raise UserError(f"The folder {job.tier.model} has no config.json. Name a transformers model.")
        job.refuse_other_base(files)
        run(
            job,
            partial(describe, job, digests),
            found={"files": digests},
            external=[] if job.is_local else files + notices,
        )
