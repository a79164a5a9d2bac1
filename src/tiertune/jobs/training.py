"""Tokens to a published model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.project import RESULTS
from tiertune.chain.repair import damage
from tiertune.chain.store import Request, stored_requests
from tiertune.config.tier import Training
from tiertune.config.unkeyed import UNKEYED
from tiertune.config.yaml_files import brief
from tiertune.errors import UserError
from tiertune.examples import UNTRAINED_TOKENS
from tiertune.files import Json, read_json
from tiertune.jobs.benchmarks import FetchBenchmarks
from tiertune.jobs.data import Curate
from tiertune.jobs.forgotten import refuse_forgotten_weights
from tiertune.jobs.models import TRIAL, ModelJob, TierJob
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode

CONTINUES = "continues"
"""In a request's `found`: the finished run that this one starts from."""


class Train(ModelJob):
    """Train a tier, from its last checkpoint if it has one."""

    stage = "train"
    version = 1

    @property
    def encode(self) -> Encode:
        return Encode(self.project, self.tier_name)

    def needs(self) -> Sequence[Job]:
        return [self.encode, *self.start_needs(), *Score.needed_by(self)]

    def settings(self) -> Json:
        # LongLoRA's groups and positions follow from it, even where the tokens stay the same.
        length = {"max_seq_length": self.tier.max_seq_length} if self.tier.method == "longlora" else {}
        return {"seed": self.project.config.seed} | self.tier.changes(Training) | length

    def inputs(self) -> Mapping[str, Path]:
        self._refuse_other_outputs()
        refuse_forgotten_weights(f"tiers.{self.tier_name}", self.start_files().values(), self.project.digests)
        held_out = ["eval/"] if self.tier.evaluates_while_training else []
        # A full fine-tune trains those rows with all the others.
        rows = [UNTRAINED_TOKENS] if self.tier.has_adapter else []
        tokens = self.encode.outputs("encoding.json", "train/", *held_out, *rows)
        scores = {role: path for job in Score.needed_by(self) for role, path in job.outputs().items()}
        return tokens | scores | self.start_files()

    def checks(self) -> Sequence[Job]:
        return [FetchBenchmarks(self.project)] if self.project.config.evaluation.benchmarks else []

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
        wanted, runs = self._any_length(self.request(found)), []
        for request in stored_requests(self.stage):
            epochs: Any = request.settings.get("num_epochs", UNKEYED[Training.__name__]["num_epochs"])
            if self._any_length(request) == wanted and epochs <= self.tier.num_epochs:
                runs += [] if damage(request.folder, self.project.digests) else [(epochs, request)]
        if not runs:
            return found
        epochs, longest = max(runs, key=lambda run: run[0])
        if epochs == self.tier.num_epochs:
            return longest.found
        return found | {CONTINUES: {"build": longest.folder.as_posix(), "num_epochs": epochs}}

    def _refuse_other_outputs(self) -> None:
        """An adapter's head and token rows go by number, and would fit other classes without a word."""
        start = self.start_metadata()
        if not start:
            return
        encoding, key = read_json(self.encode.folder / "encoding.json"), f"tiers.{self.tier_name}.start_from"
        if start.get("classes") and start["classes"] != encoding["classes"]:
            raise UserError(
                f"{key}: the adapter of {self.tier.start_from} has the classes {brief(start['classes'])}, "
                f"and this tier's rows have {brief(encoding['classes'])}. Start from its merged model."
            )
        if start.get("vocabulary_size") and not encoding.get("vocabulary_size"):
            raise UserError(
                f"{key}: the adapter of {self.tier.start_from} has rows for added tokens, and this tier uses "
                "none of them. Give it the same `chat_template`, or start from the merged model."
            )

    def _any_length(self, request: Request) -> Request:
        settings, found = request.settings | {"num_epochs": None}, request.found | {CONTINUES: None}
        return replace(self.without_strays(request), settings=settings, found=found)


class Publish(TierJob):
    """Put a trained model together with its tokenizer, model card and audit records."""

    stage = "publish"
    version = 4

    @property
    def train(self) -> Train:
        return Train(self.project, self.name)

    def needs(self) -> Sequence[Job]:
        return [self.train]

    def licence_files(self) -> dict[str, Path]:
        """An adapter holds none of the base's weights."""
        return {} if self.tier.has_adapter else self.base_model.licence_files()

    def settings(self) -> Json:
        config = self.project.config
        purpose = {"intended_use": config.intended_use} if config.intended_use else {}
        return {"project": config.project, "tier": self.tier_name} | purpose

    def inputs(self) -> Mapping[str, Path]:
        return (
            self.train.outputs("model/", "metrics.jsonl", "run.json")
            | self.train.encode.outputs("tokenizer/", "encoding.json", "statistics.json")
            | self.base_model.outputs()
            | self.base_model.licence_card()
            | self.licence_files()
            | Curate(self.project).outputs("summary.json")
            | self.lineage()
        )

    def published(self) -> Mapping[str, Path]:
        return {WHOLE_BUILD: RESULTS / self.tier_name / ("trial" if self.name.endswith(TRIAL) else "final")}
