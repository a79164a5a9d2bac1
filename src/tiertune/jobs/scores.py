"""A teacher's or a reference model's log-probabilities, so that training holds one model at a time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.config.objectives import SCORED_BY
from tiertune.files import Json
from tiertune.jobs.models import TierJob
from tiertune.jobs.tokens import Encode


class Score(TierJob):
    """Run the teacher, or else the starting model, over a tier's examples."""

    stage = "score"
    version = 1

    @classmethod
    def needed_by(cls, job: TierJob) -> Sequence["Score"]:
        return [cls(job.project, job.tier_name)] if SCORED_BY[job.tier.objective] else []

    @property
    def encode(self) -> Encode:
        return Encode(self.project, self.tier_name)

    @property
    def scorer(self) -> TierJob:
        """The job whose tier's settings load the model."""
        return TierJob(self.project, self.tier.teacher or self.tier_name)

    @property
    def splits(self) -> list[str]:
        return ["train", "eval"] if self.tier.evaluates_while_training else ["train"]

    @property
    def trained(self) -> Path | None:
        """The adapter, or the teacher's whole model, that goes over the scorer's base."""
        return self._teacher.folder if self.tier.teacher else self.start_adapter

    def needs(self) -> Sequence[Job]:
        return [self.encode, *([self._teacher] if self.tier.teacher else self.start_needs())]

    def settings(self) -> Json:
        top_k = {"distill_top_k": self.tier.distill_top_k} if self.tier.teacher else {}
        loading = self.scorer.tier.model_dump(include={"precision"})
        return {"objective": self.tier.objective, "quantized": self.scorer.tier.quantized} | loading | top_k

    def inputs(self) -> Mapping[str, Path]:
        tokens = self.encode.outputs("encoding.json", *(f"{split}/" for split in self.splits))
        if not self.tier.teacher:
            return tokens | self.start_files()
        weights = ("adapter_", "model", "config.json", "positions.json", "tokenizer")
        return tokens | self.scorer.base_model.model_files() | self._teacher.outputs(*weights)

    @property
    def _teacher(self) -> Job:
        return self.publish_of(self.scorer.name)
