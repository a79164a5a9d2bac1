"""What is running, how far it is, and what is due and why. It changes nothing, so it is safe beside a run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

from tiertune.chain.job import Job
from tiertune.chain.locks import is_held
from tiertune.chain.plan import Plan
from tiertune.chain.project import RESULTS, RUN_LOCK, STORE, Project
from tiertune.chain.store import PLANNED, UNFINISHED, Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.job_logs import JobLog
from tiertune.jobs.cascade import Certify
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.quantized import GateQuantized


def status(project: Project) -> Json:
    # A part of another job has no log of its own.
    running, plan = {label: log for label in _running() if (log := _log(label)).path.exists()}, Plan()
    jobs = []
    for job in _jobs(project):
        try:
            reason = plan.reason(job)
        except UserError as error:
            jobs.append({"job": job.label, "state": "blocked", "reason": str(error)})
            continue
        if job.label not in running:
            jobs.append(_waiting(job, reason) if reason else _current(job))
    at_work = [
        {"job": label, "state": "running", "progress": log.progress and asdict(log.progress)}
        for label, log in running.items()
    ]
    return {"run_at_work": bool(running) or is_held(RUN_LOCK), "jobs": at_work + jobs}


def in_words(report: Json) -> Iterator[str]:
    def of(state: str) -> list[Json]:
        return [job for job in report["jobs"] if job["state"] == state]

    if not of("running"):
        yield "A run is starting or awaiting a stage." if report["run_at_work"] else "Nothing is running."
    for job in of("running"):
        yield f"Running: {job['job']}" + (f"  {job['progress']['text']}" if job["progress"] else "")
    if results := [path for job in of("current") for path in job["results"]]:
        yield f"Up to date: {', '.join(results)}"
    yield (
        "Due:"
        if of("due")
        else "Nothing else is due."
        if of("running") + of("blocked")
        else "Nothing is due."
    )
    for job in of("due"):
        yield f"  {job['job']}: {job['reason']}"
        yield from (f"    {line}" for line in (job["last_error"] or "").splitlines()[-3:])
    # All that follows a blocked job is blocked by the same fault.
    for reason in dict.fromkeys(job["reason"] for job in of("blocked")):
        yield from f"A run would stop: {reason}".splitlines()


def _jobs(project: Project) -> list[Job]:
    """Those of the default target, and of the exports that have been built."""
    exports = [
        *(stage(project, tier) for tier in project.config.tiers for stage in (Merge, Convert)),
        *GateQuantized.all_of(project),
    ]
    targets = [
        Compare(project),
        *([Certify(project)] if project.config.cascade else []),
        *(job for job in exports if any(path.exists() for path in job.published().values())),
    ]
    return list(dict.fromkeys(job for target in targets for job in (*target.upstream(), target)))


def _running() -> Iterator[str]:
    """By the locks on their builds, since a job may be on another node or outlive its Snakemake."""
    for work in sorted(STORE.glob(f"*/*{UNFINISHED}")):
        with suppress(Damaged, FileNotFoundError):
            if is_held(work.with_suffix(".lock")):
                yield f"{work.parent.name}.{Statement.read(work / PLANNED).name}"


def _log(label: str) -> JobLog:
    log = JobLog(RESULTS / "logs" / f"{label}.log")
    log.read()
    return log


def _waiting(job: Job, reason: str) -> Json:
    errors = _log(job.label).errors
    return {"job": job.label, "state": "due", "reason": reason, "last_error": errors[0] if errors else None}


def _current(job: Job) -> Json:
    paths = job.published().values()
    folders = {path.parent for path in paths}
    shown = folders if len(paths) > 2 and len(folders) == 1 else paths
    return {"job": job.label, "state": "current", "results": sorted(map(str, shown))}
