"""Several tiers' predictions to the thresholds at which each answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.project import RESULTS
from tiertune.config.cascade import CASCADE, Cascade
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.training import Publish, Train

THRESHOLDS = "cascade.json"
ANSWERING = {"max_new_tokens", "num_beams", "label"}
"""The keys of `evaluation` that decide what a model answers."""


class Certify(Job):
    """Choose when each tier of the cascade answers, so that the error stays within its bound."""

    stage = "cascade"
    version = 1

    @property
    def cascade(self) -> Cascade:
        if self.project.config.cascade is None:
            raise UserError("The config has no cascade. Add one, such as `cascade: {tiers: [tier1, tier2]}`.")
        return self.project.config.cascade

    @property
    def tier_names(self) -> list[str]:
        """Checked here and not in the config, whose copy in a model's records lacks the other tiers."""
        given = self.cascade.tiers
        try:
            names = list(map(self.project.config.tier_name, given))
        except UserError as error:
            raise UserError(f"cascade.tiers: {error}") from None
        if len(set(names)) < len(names):
            raise UserError("cascade.tiers names a tier twice.")
        return names

    def needs(self) -> Sequence[Evaluate]:
        reports = [Evaluate(self.project, name) for name in self.tier_names]
        for report in reports:
            _refuse_what_cannot_be_certified(report)
        return reports

    def settings(self) -> Json:
        config = self.project.config
        return self.cascade.model_dump() | {
            "tiers": self.tier_names,
            "project": config.project,
            "seed": config.seed,
            "answering": config.evaluation.model_dump(include=ANSWERING),
        }

    def inputs(self) -> Mapping[str, Path]:
        inputs = Curate(self.project).outputs("origins.jsonl", "eval.jsonl")
        for report in self.needs():
            own = report.outputs("predictions.jsonl") | Publish(self.project, report.name).outputs()
            own |= report.base_model.outputs()
            inputs |= {f"{report.name}/{role}": path for role, path in own.items()}
        return inputs

    def published(self) -> Mapping[str, Path]:
        return {name: RESULTS / CASCADE / name for name in (THRESHOLDS, "report.html")}


def _refuse_what_cannot_be_certified(report: Evaluate) -> None:
    if report.tier.problem_type == "regression":
        raise UserError(f"cascade.tiers: {report.name} gives numbers, which are neither right nor wrong.")
    for train in (job for job in report.upstream() if isinstance(job, Train)):
        if train.tier.keep_best or train.tier.early_stopping_patience:
            raise UserError(
                f"tiers.{train.name} chooses its checkpoint on the held-out rows, which then cannot certify "
                f"{report.name} for the cascade. Remove `keep_best` and `early_stopping_patience`."
            )
