"""What a rule that runs a model is given: its tier's resources on a cluster, or cards of this machine."""

from collections.abc import Callable
from typing import Any

from tiertune.config import Tier
from tiertune.workflow import cluster
from tiertune.workflow.cards import Cards
from tiertune.workflow.stages import Rule, Wildcards, Workflow

_LOCAL_MODELS = "local_models"
"""The resource that keeps `--cores 8` from putting two models on one GPU."""


class Placement:
    def __init__(self, workflow: Workflow, tier_of: Callable[[Wildcards], Tier]) -> None:
        self._workflow, self._tier_of = workflow, tier_of
        one_job = not workflow.is_main_process or workflow.resource_settings.cores == 1
        self._cards = Cards() if one_job else Cards.here()
        if _LOCAL_MODELS not in workflow.global_resources:
            workflow.register_resource(_LOCAL_MODELS, max(1, len(self._cards.names)))

    def give_resources(self, rule: Rule, stage: str) -> None:
        """Unless the user has set one of that name."""

        def resource(name: str) -> Callable[[Wildcards], int | str | None]:
            return lambda wildcards: cluster.resources(stage, self._tier_of(wildcards)).get(name)

        set_by_user = self._workflow.resource_settings.overwrite_resources.get(rule.name, {})
        for name in cluster.RESOURCES:
            if name not in set_by_user:
                rule.resources[name] = resource(name)
        rule.resources[_LOCAL_MODELS] = lambda wildcards: (
            cluster.gpus(stage, self._tier_of(wildcards)) if self._workflow.local_exec else 0
        )
        if stage == "train":
            self._warn_before_time_limit(rule)

    def give_all_cards(self, rule: Rule, runs_a_model: Callable[[Wildcards], bool]) -> None:
        """For a rule that runs where Snakemake does, and has no tier."""
        cards = self._workflow.global_resources[_LOCAL_MODELS].value
        rule.resources[_LOCAL_MODELS] = lambda wildcards: cards if runs_a_model(wildcards) else 0

    def on_own_cards(self, stage: str, wildcards: Wildcards, python: str) -> list[str]:
        """A prefix for the job's command."""
        at_once = self._workflow.global_resources[_LOCAL_MODELS].value
        return self._cards.prefix(python, cluster.gpus(stage, self._tier_of(wildcards)), at_once)

    def _warn_before_time_limit(self, rule: Rule) -> None:
        """The user's own options for sbatch come last, so a `--signal` among them wins."""
        runtime, own = rule.resources["runtime"], rule.resources.get("slurm_extra")

        def options(wildcards: Wildcards, input: Any, attempt: int, threads: int, rulename: str) -> str:
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            known["async_run"] = self._workflow.async_run
            minutes, extra = (each.evaluate(wildcards, **known).value for each in (runtime, own))
            return f"{cluster.warning_before_time_limit(minutes)} {extra or ''}".rstrip()

        rule.resources["slurm_extra"] = options
