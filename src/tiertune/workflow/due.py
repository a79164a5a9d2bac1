"""Tiertune decides by content which jobs are due. This tells Snakemake, which orders and runs them.

The outputs of a due job are forced. The inputs of any other are `ancient`, so that no file time starts it.
"""

import os
import time
from collections.abc import Callable, Sequence

from tiertune.chain.job import Job
from tiertune.chain.plan import Plan
from tiertune.errors import RUN_AGAIN, UserError, exit_on_user_error
from tiertune.workflow.stages import StageRule, Wildcards, Workflow


class DueJobs:
    def __init__(self, workflow: Workflow, ancient: Callable[[str], str]) -> None:
        self._workflow, self._ancient = workflow, ancient
        self._stages: list[StageRule] = []
        self._plan = Plan(is_forced=self._is_forced)

    def connect(self, stage: StageRule) -> None:
        def message(wildcards: Wildcards, output: object) -> str:
            job = stage.job(wildcards)
            why = "its build is copied from the store" if stage.only_copies else self._reason(job)
            return f"{job.label}: {why or 'it was asked for'}"

        def is_pending(wildcards: Wildcards) -> bool:
            """Recorded as False when the job runs, so that `--summary` calls no due output `ok`."""
            return self._only_reports and bool(self._reason(stage.job(wildcards)))

        self._stages.append(stage)
        stage.set_inputs(self._receipts)
        stage.rule.set_input(lambda wildcards: self._tell_snakemake(stage, wildcards))
        # Snakemake does not compare a param that takes `output` with that of the last run.
        stage.rule.set_params(reason=message, pending=is_pending)
        stage.rule.message = "{params.reason}"

    def refuse_skipped(self) -> None:
        """When Snakemake repeats a current job after a kill, it may pass over due ones further on."""
        dag = self._workflow.dag
        for job in dag.jobs:
            if dag.forcefiles & {*job.output} and not dag.needrun(job):
                with exit_on_user_error():
                    raise UserError(f"{job.output[0]} is still due. {RUN_AGAIN}")

    def _tell_snakemake(self, stage: StageRule, wildcards: Wildcards) -> list[str]:
        """As an input function, this is called for just the jobs that the targets need."""
        job, outputs = stage.job(wildcards), stage.outputs(wildcards)
        with exit_on_user_error():
            # Results may come from a machine with a later clock, and Snakemake would fail the next job.
            if job.receipt_path.exists() and job.receipt_path.stat().st_mtime > time.time():
                os.utime(job.receipt_path)
            if self._reason(job):
                self._workflow.dag.forcefiles.update(outputs)
            elif self._only_reports:
                self._forget_other_inputs(job, outputs)
        return []

    def _forget_other_inputs(self, job: Job, outputs: Sequence[str]) -> None:
        """Else `--summary` would call a current output changed, as it would all of an earlier release's."""
        records, receipts = self._workflow.persistence, {*self._receipts(job).values()}
        for output in outputs:
            recorded = records.input(output)
            if recorded is not None and {path for path in recorded if path.endswith(".json")} != receipts:
                records.cleanup_metadata(output)

    def _receipts(self, job: Job) -> dict[Job, str]:
        """Of the jobs that go first. A check that is due waits until the job is."""
        checks = (check for check in job.checks() if self._reason(job) or not self._reason(check))
        flag = str if self._reason(job) else self._ancient
        return {need: flag(str(need.receipt_path)) for need in (*job.needs(), *checks)}

    def _is_forced(self, job: Job) -> bool:
        """By `--forcerun` or its like. The job may settle on another build, so those after it are due too."""
        dag = self._workflow.dag
        outputs = ((stage.rule, stage.outputs_for(job)) for stage in self._stages)
        return any(own and (rule in dag.forcerules or dag.forcefiles & {*own}) for rule, own in outputs)

    def _reason(self, job: Job) -> str | None:
        return self._plan.reason(job) if self._workflow.is_main_process else "it was submitted"

    @property
    def _only_reports(self) -> bool:
        return self._workflow.executor_plugin is None
