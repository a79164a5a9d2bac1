"""One invocation of Snakemake: its config, and what each rule is told about its job."""

import atexit
import logging
import os
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO

from tiertune.chain.drift import report_drift
from tiertune.chain.job import Job
from tiertune.chain.locks import lock
from tiertune.chain.plan import Plan
from tiertune.chain.project import RUN_LOCK, SCRATCH, Project
from tiertune.config import Tier, load_config
from tiertune.errors import UserError, exit_on_user_error
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.models import TierJob
from tiertune.logs import start_logging
from tiertune.startup import collect_garbage_rarely
from tiertune.workflow import cluster, inside
from tiertune.workflow.image import Image, surrounding_digest
from tiertune.workflow.placement import Placement, Rule, Wildcards, Workflow
from tiertune.workflow.preemption import fail_lost_jobs
from tiertune.workflow.signals import IGNORING_THE_TERMINAL, forward_stops

log = logging.getLogger(__name__)

# A cluster job parses the Snakefile anew. It inherits these, and so sees the run as it was submitted.
_SNAPSHOT = "TIERTUNE_SNAPSHOT"
_IMAGE_STAMP = "TIERTUNE_IMAGE_STAMP"


class Invocation:
    """Tiertune decides by content which jobs are due. Snakemake orders them and carries them out.

    Every job reads a snapshot of the config that is written anew for each invocation, and so is newer
    than any output. A job that is not due has all its inputs marked `ancient`, and Snakemake leaves it.
    """

    def __init__(self, workflow: Workflow, ancient: Callable[[str], str]) -> None:
        collect_garbage_rarely()
        start_logging()
        self._workflow = workflow
        self._ancient = ancient
        self._plan = Plan()
        self._lock: IO[bytes] | None = None
        self._job_prefix: tuple[str, ...] = ()
        self._stages: dict[Callable[[Wildcards], str], type[Job]] = {}
        with exit_on_user_error():
            self.project = self._load() if workflow.is_main_process else self._inherit()
        self._image = Image.named_in(self.project.config)
        self._placement = Placement(workflow, self._tier)

    def inputs(
        self, stage: type[Job], suffix: str = "", *, after: Sequence[str] = ()
    ) -> Callable[[Wildcards], list[str]]:
        """The receipts of the jobs that a job needs, the config, and the outputs of the rules in `after`."""

        def paths(wildcards: Wildcards) -> list[str]:
            job = self._job(stage, wildcards, suffix)
            with exit_on_user_error():
                paths = [*(str(need.receipt_path) for need in job.needs()), str(self.snapshot)]
                paths += [pattern.format_map(dict(wildcards.items())) for pattern in after]
                self._date_before_snapshot(job.receipt_path)
                if not self._reason(job):
                    return list(map(self._ancient, paths))
                return [*paths, *(str(check.receipt_path) for check in job.checks())]

        return paths

    def reason(self, stage: type[Job], suffix: str = "") -> Callable[[Wildcards], str]:
        def line(wildcards: Wildcards) -> str:
            job = self._job(stage, wildcards, suffix)
            return f"{job.label}: {self._reason(job) or 'it was asked for'}"

        return line

    def command(
        self, stage: type[Job], suffix: str = "", *, only_copies: bool = False
    ) -> Callable[[Wildcards], str]:
        """A job that `only_copies` a stored build needs no device."""

        def line(wildcards: Wildcards) -> str:
            python = "python" if self._image else sys.executable
            on_device = stage.stage in cluster.ON_DEVICE and not only_copies
            cards = self._placement.on_own_cards(stage.stage, wildcards, python) if on_device else []
            if self._image:
                command = self._image.stage_command(stage.stage, os.environ.get(_IMAGE_STAMP, "none"), cards)
            else:
                command = [*cards, python, "-P", str(inside.script(stage.stage))]
            if self._spans_nodes(stage, wildcards):
                entry = (
                    self._image.entry(self._workflow.deployment_settings.apptainer_args)
                    if self._image
                    else []
                )
                command = [*cluster.on_every_node(self._tier(wildcards)), *entry, *command]
            arguments = [self._job(stage, wildcards, suffix).name, "--snapshot", str(self.snapshot)]
            return shlex.join([*self._job_prefix, *command, *arguments])

        if not only_copies:
            self._stages[line] = stage
        return line

    def downloads(self, _: Wildcards) -> list[str]:
        """The receipts of all jobs that use the network. A model that another tier makes is no download."""
        with exit_on_user_error():
            jobs = Compare(self.project).upstream()
            return [str(job.receipt_path) for job in jobs if job.online and not job.needs()]

    def container(self, _: Wildcards) -> str | None:
        return self._usable_image

    def place_rules(self) -> None:
        """Downloads run where Snakemake does, since a cluster's nodes may have no network.

        Rules that run a model get their tier's resources, unless the user has set one of that name.
        """
        for rule in self._workflow.rules:
            stage = self._stages.get(rule.params.get("command"))
            if stage and stage.online:
                self._workflow.localrules(rule.name)
            elif stage and stage.stage in cluster.ON_DEVICE:
                self._place_on_device(rule, stage)

    def start(self) -> None:
        """Snakemake's own lock outlives a kill and wants `--unlock`, so the profile turns it off for ours."""
        self.project.digests.save()
        with exit_on_user_error():
            self._lock = lock(RUN_LOCK, wait=False)
            if self._lock is None:
                raise UserError(f"Another run is at work in {Path.cwd()}. Wait for it, or stop it first.")
            if self._image:
                settings = self._workflow.deployment_settings
                settings.apptainer_args = self._image.options(
                    self.project.config, settings.apptainer_args or ""
                )
        if self._workflow.non_local_exec or "fetch" in self._workflow.dag_settings.targets:
            os.environ["TIERTUNE_FETCH_ONLY"] = "1"
        forward_stops(str(self.snapshot), on_cluster=self._workflow.non_local_exec)
        scheduler = self._workflow.scheduler
        if self._workflow.local_exec:
            self._job_prefix = IGNORING_THE_TERMINAL
            # It is meant for clusters, and Snakemake cannot exit before its last timer has run out.
            scheduler.job_rate_limiter = None
        elif self._workflow.executor_plugin.name == "slurm":
            fail_lost_jobs(scheduler._executor)

    def _load(self) -> Project:
        configfiles = self._workflow.config_settings.configfiles
        if len(configfiles) > 1:
            raise UserError("Give one --configfile. It replaces config.yaml, and files are not merged.")
        overrides = dict(self._workflow.config_settings.config)
        trial_steps = overrides.pop("trial_steps", None)
        if trial_steps is not None and (type(trial_steps) is not int or trial_steps < 1):
            raise UserError(f"trial_steps must be a whole number from 1 up, not {trial_steps!r}.")
        config = load_config(Path(configfiles[0] if configfiles else "config.yaml"), overrides)
        project = Project(config, trial_steps, surrounding_digest())
        if (image := Image.named_in(config)) and image.path.is_file():
            os.environ[_IMAGE_STAMP] = inside.stamp(image.path)
            project = replace(project, image_digest=image.digest(project.digests))

        self.snapshot = SCRATCH / f"config-{os.getpid()}-{time.time_ns()}.json"
        project.write_snapshot(self.snapshot)
        os.environ[_SNAPSHOT] = str(self.snapshot)
        atexit.register(self.snapshot.unlink, missing_ok=True)
        atexit.register(project.digests.save)
        report_drift(project)
        return project

    def _inherit(self) -> Project:
        self.snapshot = Path(os.environ[_SNAPSHOT])
        if not self.snapshot.exists():
            raise UserError("The Snakemake that submitted this job has ended. Start it again to go on.")
        return Project.read_snapshot(self.snapshot)

    @cached_property
    def _usable_image(self) -> str | None:
        """A dry run starts nothing, so it can show the plan on a machine that could not carry it out."""
        if self._image is None:
            return None
        obstacle = self._image.obstacle()
        if "APPTAINER" not in {
            method.name for method in self._workflow.deployment_settings.deployment_method
        }:
            obstacle = obstacle or (
                f"The config runs every rule in {self._image.path} (`container`), but Snakemake was started "
                "without profiles/default. Add `--software-deployment-method apptainer`."
            )
        if obstacle is None:
            return str(self._image.path)
        if self._workflow.executor_plugin is None or self._workflow.dryrun:
            log.warning("A real run would stop here. %s", obstacle)
            return None
        with exit_on_user_error():
            raise UserError(obstacle)

    def _place_on_device(self, rule: Rule, stage: type[Job]) -> None:
        self._placement.give_resources(rule, stage.stage)
        # srun is on the host, so a job on several nodes enters the image by itself.
        rule.container_img = lambda wildcards: (
            None if self._spans_nodes(stage, wildcards) else self._usable_image
        )

    def _spans_nodes(self, stage: type[Job], wildcards: Wildcards) -> bool:
        in_cluster_job = self._workflow.remote_exec and stage.stage in cluster.ON_DEVICE
        return bool(in_cluster_job) and cluster.nodes(stage.stage, self._tier(wildcards)) > 1

    def _reason(self, job: Job) -> str | None:
        return self._plan.reason(job) if self._workflow.is_main_process else "it was submitted"

    def _date_before_snapshot(self, receipt: Path) -> None:
        """Results may come from a machine with a later clock. Snakemake would skip a due job, or fail it."""
        now = self.snapshot.stat().st_mtime
        if receipt.exists() and receipt.stat().st_mtime >= now:
            os.utime(receipt, (now - 2, now - 2))

    def _tier(self, wildcards: Wildcards) -> Tier:
        with exit_on_user_error():
            return TierJob(self.project, wildcards.tier).tier

    def _job(self, stage: type[Job], wildcards: Wildcards, suffix: str) -> Job:
        """A rule has at most one wildcard: the source or tier."""
        return stage(self.project, next(iter(wildcards), "all") + suffix)
