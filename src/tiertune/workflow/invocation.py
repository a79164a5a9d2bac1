"""One invocation of Snakemake: its config, and the command that each job runs."""

import atexit
import logging
import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO

from tiertune.audit.staleness import report_stale
from tiertune.chain.drift import report_drift
from tiertune.chain.locks import lock
from tiertune.chain.project import RESULTS, RUN_LOCK, SCRATCH, SNAPSHOT, Project
from tiertune.config import Tier, load_config
from tiertune.config.secrets import split_secrets
from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import read_json
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.generation import Generate
from tiertune.jobs.models import TierJob
from tiertune.logs import start_logging
from tiertune.startup import collect_garbage_rarely
from tiertune.urls import scrubbed
from tiertune.workflow import cluster, inside
from tiertune.workflow.console import LOG_ONLY, Console
from tiertune.workflow.due import DueJobs
from tiertune.workflow.ending import ending
from tiertune.workflow.image import Image, surrounding_digest
from tiertune.workflow.placement import Placement
from tiertune.workflow.preemption import fail_lost_jobs
from tiertune.workflow.signals import IGNORING_THE_TERMINAL, forward_stops
from tiertune.workflow.stages import RunStage, StageRule, Wildcards, Workflow

log = logging.getLogger(__name__)

# A cluster job parses the Snakefile anew. It inherits this and the snapshot, and so sees the run as it was.
_IMAGE_STAMP = "TIERTUNE_IMAGE_STAMP"


class Invocation:
    def __init__(self, workflow: Workflow, ancient: Callable[[str], str]) -> None:
        collect_garbage_rarely()
        start_logging()
        # Snakemake writes its command line to its log, and `--config` may hold an address.
        sys.argv[:] = map(scrubbed, sys.argv)
        self._workflow = workflow
        self._console = Console(workflow)
        self.due = DueJobs(workflow, ancient)
        self._lock: IO[bytes] | None = None
        self._job_prefix: tuple[str, ...] = ()
        with exit_on_user_error():
            self.project = self._load() if workflow.is_main_process else self._inherit()
        self._image = Image.named_in(self.project.config)
        self._placement = Placement(workflow, self._tier)

    def downloads(self, _: Wildcards) -> list[str]:
        """The receipts of all jobs that use the network. A model that another tier makes is no download."""
        with exit_on_user_error():
            jobs = Compare(self.project).upstream()
            return [str(job.receipt_path) for job in jobs if job.online and not job.needs()]

    def container(self, _: Wildcards) -> str | None:
        return self._usable_image

    def connect_rules(self) -> None:
        """Give each rule that runs a stage its inputs, its command and its place to run."""
        for rule in self._workflow.rules:
            if isinstance(rule.shellcmd, RunStage):
                stage = StageRule(rule, self.project)
                self.due.connect(stage)
                self._place(stage)

    def start(self) -> None:
        """Snakemake's own lock outlives a kill and wants `--unlock`, so the profile turns it off for ours."""
        self.project.digests.save()
        with exit_on_user_error():
            self._lock = lock(RUN_LOCK, wait=False)
            if self._lock is None:
                raise UserError(f"Another run is at work in {Path.cwd()}. Wait for it, or stop it first.")
            _delete_snapshots_with_secrets()
            if self._image:
                settings = self._workflow.deployment_settings
                settings.apptainer_args = self._image.options(
                    self.project.config, settings.apptainer_args or ""
                )
        # Whether it succeeds or fails, only the end of the run shows what it has not built again.
        atexit.register(report_stale, RESULTS.absolute())
        if self._workflow.non_local_exec or "fetch" in self._workflow.dag_settings.targets:
            os.environ["TIERTUNE_FETCH_ONLY"] = "1"
        forward_stops(str(self.snapshot), on_cluster=self._workflow.non_local_exec)
        if self._workflow.touch:
            log.warning("--touch changes only file times. Tiertune's stages stay due, whatever follows.")
        for name, tier in self.project.config.tiers.items():
            for warning in self.project.config.evaluation.hopeless_gates(name, tier):
                log.warning("Warning: %s", warning)
        scheduler = self._workflow.scheduler
        if self._workflow.local_exec:
            self._job_prefix = IGNORING_THE_TERMINAL
            # It is meant for clusters, and Snakemake cannot exit before its last timer has run out.
            scheduler.job_rate_limiter = None
        submitted = [job for job in self._workflow.dag.needrun_jobs() if not job.is_local]
        if submitted and self._workflow.executor_plugin.name == "slurm":
            fail_lost_jobs(scheduler.get_executor(submitted[0]))

    def finish(self) -> None:
        self.due.refuse_skipped()
        dag = self._workflow.dag
        named = [path for job in dag.targetjobs if job.rule.norun for path in job.input]
        for line in ending(self.project, sorted(map(Path, {*dag.targetfiles, *named}))):
            self._console.say(line)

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
        os.environ[SNAPSHOT] = str(self.snapshot)
        atexit.register(self.snapshot.unlink, missing_ok=True)
        atexit.register(project.digests.save)
        report_drift(project)
        return project

    def _inherit(self) -> Project:
        self.snapshot = Path(os.environ[SNAPSHOT])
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

    def _place(self, stage: StageRule) -> None:
        """Downloads run where Snakemake does, since a cluster's nodes may have no network."""
        # It takes `output`, so that Snakemake does not compare it with the command of the last run.
        stage.rule.set_params(command=lambda wildcards, output: self._command(stage, wildcards))
        if stage.job_class.online:
            self._workflow.localrules(stage.rule.name)
            if stage.job_class is Generate:
                self._placement.give_all_cards(
                    stage.rule,
                    lambda wildcards: bool(Generate(self.project, wildcards.source).local_models()),
                )
        elif stage.on_device:
            self._placement.give_resources(stage.rule, stage.job_class.stage)
            # srun is on the host, so a job on several nodes enters the image by itself.
            stage.rule.container_img = lambda wildcards: (
                None if self._spans_nodes(stage, wildcards) else self._usable_image
            )

    def _command(self, stage: StageRule, wildcards: Wildcards) -> str:
        job, image = stage.job(wildcards), self._image
        python = "python" if image else sys.executable
        cards = self._placement.on_own_cards(job.stage, wildcards, python) if stage.on_device else []
        if image:
            command = image.stage_command(job.stage, os.environ.get(_IMAGE_STAMP, "none"), cards)
        else:
            command = [*cards, python, "-P", str(inside.script(job.stage))]
        if self._spans_nodes(stage, wildcards):
            entry = image.entry(self._workflow.deployment_settings.apptainer_args) if image else []
            command = [*cluster.on_every_node(self._tier(wildcards)), *entry, *command]
        options = ["--snapshot", str(self.snapshot), *[LOG_ONLY] * self._console.is_on]
        return shlex.join([*self._job_prefix, *command, job.name, *options])

    def _spans_nodes(self, stage: StageRule, wildcards: Wildcards) -> bool:
        in_cluster_job = self._workflow.remote_exec and stage.on_device
        return bool(in_cluster_job) and cluster.nodes(stage.job_class.stage, self._tier(wildcards)) > 1

    def _tier(self, wildcards: Wildcards) -> Tier:
        with exit_on_user_error():
            return TierJob(self.project, wildcards.tier).tier


def _delete_snapshots_with_secrets() -> None:
    """A killed run of an earlier release has left its whole config."""
    for path in SCRATCH.glob("config-*.json"):
        with suppress(OSError, ValueError):
            if split_secrets(read_json(path))[1]:
                path.unlink()
