"""Download a source's files: from its URLs, or from the Hub at a pinned commit."""

from functools import partial
from pathlib import Path

from tiertune.chain.pins import write_pin
from tiertune.chain.runner import Work, run
from tiertune.data.downloads import fetch_url
from tiertune.errors import exit_on_user_error
from tiertune.files import Json, write_json
from tiertune.jobs.data import FetchData
from tiertune.jobs.recorded_sources import HUB_LICENCE


def fetch(job: FetchData) -> list[Path]:
    source, files = job.source, []
    for place in source.locations:
        if place.url and place.sha256 and place.local_path:
            fetch_url(place.url, place.sha256, place.local_path, job.config_key)
            files.append(place.local_path)
    if source.hub:
        from tiertune.data.hub import download, list_split

        listing = list_split(source, job.commit, job.config_key)
        if job.commit is None:
            write_pin("datasets", source.hub, source.revision, listing.commit)
        files += download(source, listing, job.hub_folder, job.config_key)
    return files


def stated_licence(job: FetchData) -> Json:
    if not (job.source.hub and job.commit):
        return {}
    from tiertune.data.hub_licence import hub_licence

    licence = hub_licence(job.source.hub, job.commit)
    return {HUB_LICENCE: licence} if licence else {}


def record(job: FetchData, digests: dict[str, str], work: Work) -> None:
    write_json(work.out / "fetched.json", {"format_version": 1, "revision": job.commit, "files": digests})


if __name__ == "__main__":
    with exit_on_user_error():
        job = FetchData.from_command_line()
        files = fetch(job)
        digests = {path.as_posix(): job.project.digests.of(path) for path in files}
        found = {"files": digests} | stated_licence(job)
        run(job, partial(record, job, digests), found=found, external=files)
