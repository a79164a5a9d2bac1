"""Carries out a job: find its build in the store or make it, then publish it and leave a receipt."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tiertune.chain.environment import describe_environment, describe_hardware
from tiertune.chain.job import Job
from tiertune.chain.locks import lock
from tiertune.chain.provenance import describe_job, statement, timestamp, write_statement
from tiertune.chain.publishing import publish, signer_id
from tiertune.chain.repair import damage, mend
from tiertune.chain.restating import restate
from tiertune.chain.store import PLANNED, UNFINISHED, Receipt, Request
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import Json, commit, files_under, read_json, remove, write_json
from tiertune.logs import NOTICE

log = logging.getLogger(__name__)

STRETCHES = "stretches.json"


@dataclass(frozen=True)
class Work:
    """`out` starts empty and becomes the build. `scratch` outlives a kill, for the same request to resume."""

    request: Request
    out: Path
    scratch: Path


def run(
    job: Job, make: Callable[[Work], None], *, found: Json | None = None, external: Iterable[Path] = ()
) -> None:
    """Call `make` unless the store has this build.

    `external` lists files outside `results/` that the job fetched. It is due again when one is gone.
    """
    digests = job.project.digests
    places = dict(job.inputs())
    request = job.request(found)
    build, scratch = request.folder, request.unfinished
    digests.save()
    with _alone_on(build):
        restate(build)
        if (fault := damage(build, digests)) is None:
            log.log(NOTICE, "%s: reusing %s", job.label, build)
        elif mend(build, digests):
            log.warning("%s: %s, and is restored from its published copy.", job.label, fault)
            restate(build)
        else:
            if build.exists():
                log.warning("%s: %s, so the build is made again.", job.label, fault)
            _build(job, Work(request, scratch / "out", scratch), make, places)
        remove(scratch)
        if not job.store_only:
            files = {path.as_posix(): digests.of(path) for path in (*publish(job, build), *external)}
            Receipt(request, job.upstream_digests(), files, signer_id(job)).write(job.receipt_path)
    digests.save()


def _build(job: Job, work: Work, make: Callable[[Work], None], places: dict[str, Path]) -> None:
    remove(work.out)
    work.out.mkdir(parents=True)
    stretches = []
    with suppress(FileNotFoundError, ValueError):
        stretches = read_json(work.scratch / STRETCHES)
    stretches.append({"started": timestamp(), **describe_environment(job.project.image_digest)})
    write_json(work.scratch / STRETCHES, stretches)
    write_json(work.scratch / PLANNED, statement(describe_job(job), work.request, places, {}, stretches))

    try:
        make(work)
    finally:
        with suppress(FileNotFoundError, UserError):
            places |= job.inputs()
        _refuse_changed_inputs(job, work, places)

    stretches[-1]["hardware"] = describe_hardware()
    digests = job.project.digests
    outputs = {name: digests.of(path) for name, path in files_under(work.out).items()}
    write_statement(work.out, statement(describe_job(job), work.request, places, outputs, stretches))
    commit(work.out, work.request.folder)
    digests.moved(work.out, work.request.folder)


def _refuse_changed_inputs(job: Job, work: Work, places: Mapping[str, Path]) -> None:
    """Work that may have seen other bytes than its key names is neither stored nor resumed."""

    def has_changed(role: str) -> bool:
        try:
            return job.project.digests.of(places[role]) != work.request.inputs.get(role)
        except FileNotFoundError:
            return not job.can_do_without(role)

    changed = sorted(filter(has_changed, places))
    if changed:
        aside = work.scratch.with_name(f"{work.scratch.stem}-spoilt-{time.time_ns()}{UNFINISHED}")
        work.scratch.rename(aside)
        raise UserError(
            f"{changed[0]} changed while {job.label} was reading it, so that work is set aside in {aside}. "
            f"{RUN_AGAIN}"
        )


@contextmanager
def _alone_on(build: Path) -> Iterator[None]:
    """A job can outlive a killed Snakemake, and still be at work on this build."""
    path = build.with_suffix(".lock")
    held = lock(path, wait=False)
    if held is None:
        log.warning("Waiting for another process that is building %s", build)
        held = lock(path, wait=True)
    assert held
    with held:
        yield
