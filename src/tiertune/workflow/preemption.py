"""Notices Slurm jobs that will never finish.

Snakemake's Slurm plugin takes a job that was preempted, or that Slurm has forgotten, for one still running.
"""

import subprocess
from collections.abc import AsyncIterator, Collection
from typing import Any

Executor = Any
SubmittedJob = Any
"""The plugin's objects."""


def fail_lost_jobs(executor: Executor) -> None:
    """Such a job counts as failed, so `retries` submits it again. If it had finished, its build is reused."""
    check_active_jobs = executor.check_active_jobs
    suspected: set[str] = set()

    async def check(active_jobs: list[SubmittedJob]) -> AsyncIterator[SubmittedJob]:
        running = [job async for job in check_active_jobs(active_jobs)]
        known = _known_jobs(executor.run_uuid, _clusters(running)) if running else None
        for job in running:
            name = job.external_jobid
            if known is None or _array_of(name) in known:
                suspected.discard(name)
                yield job
            elif name not in suspected:
                # Slurm may be about to requeue it, and the plugin may yet learn how it ended.
                suspected.add(name)
                yield job
            else:
                executor.report_job_error(job, msg=f"Slurm job {name} was preempted, or has left the queue. ")

    executor.check_active_jobs = check


def _clusters(jobs: Collection[SubmittedJob]) -> set[str]:
    """The plugin takes a job's cluster from any of these resources."""
    names = ("cluster", "clusters", "slurm_cluster")
    return {cluster for each in jobs for name in names if (cluster := each.job.resources.get(name))}


def _known_jobs(run: str, clusters: Collection[str]) -> set[str] | None:
    """The jobs of this run that Slurm lists, but for those preempted. None while Slurm does not answer."""
    query = ["squeue", "--all", "--noheader", "--states=all", "--format=%i|%T", "--name", run]
    lines = []
    for options in ([], *([f"--clusters={cluster}"] for cluster in clusters)):
        try:
            lines += subprocess.check_output([*query, *options], text=True, timeout=60).splitlines()
        except (OSError, subprocess.SubprocessError):
            return None
    jobs = (line.strip().partition("|") for line in lines)
    return {_array_of(name) for name, _, state in jobs if state != "PREEMPTED"}


def _array_of(job: str) -> str:
    return job.partition("_")[0]
