"""The two words that rules/ is written in, and a rule so written, read back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tiertune.chain.job import Job
from tiertune.chain.project import Project
from tiertune.errors import exit_on_user_error

Rule = Any
Wildcards = Any
Workflow = Any
"""Snakemake's objects of these names."""


@dataclass(frozen=True)
class FedBy:
    """An input: the receipts of those jobs of `stage` that this rule's job needs, which may be none."""

    stage: str

    def __call__(self, _: Wildcards) -> list[str]:
        raise TypeError("`FedBy` is for a named input of a `RunStage` rule before `this.connect_rules()`.")


class RunStage(str):
    """A rule's shell command. One that runs a model is `on_device`, and gets its tier's resources."""

    job_class: type[Job]
    on_device: bool

    def __new__(cls, stage: type[Job], *, on_device: bool = False, store_only: bool = False) -> Self:
        line = super().__new__(cls, "exec {params.command}" + " --store-only" * store_only)
        line.job_class, line.on_device = stage, on_device
        return line

    def __copy__(self) -> Self:
        """`use rule` copies a rule's parts."""
        return self


def only_copies(rule: Rule) -> bool:
    """Whether the rule publishes what the one before it has put in the store."""
    return isinstance(rule.shellcmd, RunStage) and rule.input.get("stored") is not None


class StageRule:
    """A rule that runs a stage. Its first output is named after the job, as `train.{tier}.json` is."""

    def __init__(self, rule: Rule, project: Project) -> None:
        self.rule, self._project = rule, project
        self.job_class: type[Job] = rule.shellcmd.job_class
        self.on_device: bool = rule.shellcmd.on_device
        self.only_copies = only_copies(rule)
        # Snakemake deletes a job's log before it runs, so a rule that only copies names another.
        log = self.job({name: f"{{{name}}}" for name in rule.wildcard_names}).log
        rule.log_modifier = rule.output_modifier
        rule.set_log(log.with_suffix(".copy.log") if self.only_copies else log)

    def job(self, wildcards: Wildcards) -> Job:
        return self.job_class(self._project, Path(self.outputs(wildcards)[0]).stem.partition(".")[2])

    def outputs(self, wildcards: Wildcards) -> list[str]:
        return [output.apply_wildcards(dict(wildcards.items())) for output in self.rule.output]

    def outputs_for(self, job: Job) -> list[str]:
        """Empty unless the job is one of this rule's."""
        if job.stage != self.job_class.stage:
            return []
        names = re.findall(r"\{(\w+)", self.rule.output[0])
        wildcards = dict(zip(names, job.name.split("."), strict=False))
        return self.outputs(wildcards) if self.job(wildcards) == job else []

    def set_inputs(self, needs: Callable[[Job], dict[Job, str]]) -> None:
        """Fill each `FedBy` from `needs`, by job. A need that the rule does not name is an input too."""
        inputs = self.rule.input
        edges = {name: item for name, item in inputs.items() if isinstance(item, FedBy)}
        named = {edge.stage for edge in edges.values()}

        def receipts(stage: str | None, wildcards: Wildcards) -> list[str]:
            with exit_on_user_error():
                paths = needs(self.job(wildcards)).items()
            return [path for job, path in paths if stage == (job.stage if job.stage in named else None)]

        for name, edge in edges.items():
            setattr(inputs, name, lambda wildcards, stage=edge.stage: receipts(stage, wildcards))
        self.rule.set_input(lambda wildcards: receipts(None, wildcards))
