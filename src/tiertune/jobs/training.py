"""Tokens to a published model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.project import RESULTS, STORE
from tiertune.chain.repair import damage
from tiertune.chain.store import Damaged, Request, Statement
from tiertune.config.tier import Training
from tiertune.files import Json
from tiertune.jobs.data import Curate
from tiertune.jobs.models import TRIAL, TierJob
from tiertune.jobs.tokens import Encode

CONTINUES = "continues"
"""In a request's `found`: the finished run that this one starts from."""


class Train(TierJob):
    """Train a tier, from its last checkpoint if it has one."""

    stage = "train"
    version = 1

    @property
    def encode(self) -> Encode:
        return Encode(self.project, self.tier_name)

    def needs(self) -> Sequence[Job]:
        return [self.encode, self.base_model]

    def settings(self) -> Json:
        return {"seed": self.project.config.seed} | self.tier.changes(Training)

    def inputs(self) -> Mapping[str, Path]:
        held_out = ["eval/"] if self.tier.evaluates_while_training else []
        return self.encode.outputs("encoding.json", "train/", *held_out) | self.base_model.model_files()

    def unused_packages(self) -> set[str]:
        return super().unused_packages() - set(self.tier.report_to)

    def request(self, found: Json | None = None) -> Request:
        # Without the setting, a continued run no longer answers the config.
        allowed = self.tier.continue_finished
        return super().request(
            {key: fact for key, fact in (found or {}).items() if allowed or key != CONTINUES}
        )

    def with_finished_run(self, found: Json) -> Json:
        """`found`, and the longest stored run that differs from this one only by having fewer epochs."""
        if not self.tier.continue_finished:
            return found
        wanted, runs = _any_length(self.request(found)), []
        for build in sorted((STORE / self.stage).glob("*/")):
            with suppress(Damaged):
                request = Statement.of_build(build).request
                epochs = request.settings.get("num_epochs", Training().num_epochs)
                if _any_length(request) == wanted and epochs <= self.tier.num_epochs:
                    runs += [] if damage(build, self.project.digests) else [(epochs, request)]
        if not runs:
            return found
        epochs, longest = max(runs, key=lambda run: run[0])
        if epochs == self.tier.num_epochs:
            return longest.found
        return found | {CONTINUES: {"build": longest.folder.as_posix(), "num_epochs": epochs}}


class Publish(TierJob):
    """Put a trained model together with its tokenizer, model card and audit records."""

    stage = "publish"
    version = 1

    @property
    def train(self) -> Train:
        return Train(self.project, self.name)

    def needs(self) -> Sequence[Job]:
        return [self.train]

    def settings(self) -> Json:
        return {"project": self.project.config.project, "tier": self.tier_name}

    def inputs(self) -> Mapping[str, Path]:
        return (
            self.train.outputs("model/", "metrics.jsonl", "run.json")
            | self.train.encode.outputs("tokenizer/", "encoding.json", "statistics.json")
            | self.base_model.outputs()
            | Curate(self.project).outputs("summary.json")
            | self.lineage()
        )

    def published(self) -> Mapping[str, Path]:
        return {WHOLE_BUILD: RESULTS / self.tier_name / ("trial" if self.name.endswith(TRIAL) else "final")}


def _any_length(request: Request) -> Request:
    return replace(
        request, settings=request.settings | {"num_epochs": None}, found=request.found | {CONTINUES: None}
    )
