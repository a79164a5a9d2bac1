"""A trained tier to its report. Only `Predict` runs a model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.project import RESULTS
from tiertune.config.evaluation import Evaluation
from tiertune.config.tier import Training
from tiertune.config.tokens import Tokens
from tiertune.errors import UserError
from tiertune.files import Json, sha256_file
from tiertune.jobs.benchmarks import FetchBenchmarks as FetchBenchmarks
from tiertune.jobs.data import Curate
from tiertune.jobs.models import ModelJob, TierJob
from tiertune.jobs.production import ProductionModel
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train

_GENERAL_TEXT = Path(__file__).parents[1] / "evaluation" / "general.txt"
_OF_OTHER_MODELS = ("model", "revision", "start_from", "teacher", "distill_top_k")


class EvaluationJob(TierJob):
    @property
    def evaluation(self) -> Evaluation:
        return self.project.config.evaluation

    @property
    def encode(self) -> Encode:
        return Encode(self.project, self.tier_name)

    @property
    def train(self) -> Train:
        return Train(self.project, self.tier_name)

    def metric_files(self) -> dict[str, Path]:
        """The files of the user's own metrics, as `inputs` of any job that marks answers."""
        files = {name: path for name, (path, _) in self.evaluation.metric_functions.items()}
        for name, path in files.items():
            if not path.is_file():
                raise UserError(f"evaluation.metrics.{name}: there is no file {path}.")
        return {f"metrics/{name}": path for name, path in files.items()}


class Baseline(EvaluationJob, ModelJob):
    """The starting model's half of `Predict`.

    Its key holds nothing of the training, so retrains and tiers with one base share the build. It has no
    rule: `Predict` carries it out, with the weights that it loads anyway.
    """

    stage = "baseline"
    version = 2

    @property
    def general_text(self) -> Path | None:
        return (self.evaluation.general_text or _GENERAL_TEXT) if self.evaluation.forgetting else None

    def needs(self) -> Sequence[Job]:
        benchmarks = [FetchBenchmarks(self.project)] if self.evaluation.benchmarks else []
        return [self.encode, *self.start_needs(), *benchmarks]

    def settings(self) -> Json:
        asked = {"max_scored_rows", "max_generated_rows", "max_new_tokens", "num_beams"}
        label = self.evaluation.label
        return {
            "seed": self.project.config.seed,
            "quantized": self.tier.quantized,
            **self.evaluation.model_dump(include=asked),
            **(label.model_dump(include={"choices", "prefix"}) if label and label.choices else {}),
            # Our own text is not an input, since its path depends on where the package is installed.
            **({"general_text": sha256_file(_GENERAL_TEXT)} if self.general_text == _GENERAL_TEXT else {}),
            **({"dpo_beta": self.tier.dpo_beta} if self.tier.objective == "dpo" else {}),
            "tokens": self.encode.settings(),
        }

    def inputs(self) -> Mapping[str, Path]:
        inputs = (
            Curate(self.project).outputs("eval.jsonl", "test.jsonl")
            | self.encode.outputs("encoding.json", "tokenizer/", "eval/")
            | self.start_files()
        )
        if path := self.evaluation.general_text:
            if not path.is_file():
                raise UserError(f"evaluation.general_text: there is no file {path}.")
            inputs["general_text"] = path
        if self.evaluation.benchmarks:
            benchmarks = FetchBenchmarks(self.project)
            inputs |= benchmarks.outputs() | dict(benchmarks.inputs())
        return inputs


class Predict(EvaluationJob, ModelJob):
    """Run the base, the tuned and any production model on the held-out rows, and keep what each gave."""

    stage = "predict"
    version = 2

    @property
    def baseline(self) -> Baseline:
        return Baseline(self.project, self.name)

    @cached_property
    def production(self) -> ProductionModel | None:
        """None also where it gives another kind of answer than this tier, such as a class for a text."""
        model = ProductionModel.named_in(self.project.config)
        return model if model and model.answers_like(self.tier) else None

    @property
    def production_base(self) -> Path | None:
        assert self.production
        return self.production.base_folder(self.base_model.model_folder, self.tier, self.project.digests)

    def needs(self) -> Sequence[Job]:
        return [self.train, *self.baseline.needs()]

    def settings(self) -> Json:
        return self.baseline.settings() | ({"memorisation": True} if self.evaluation.memorisation else {})

    def inputs(self) -> Mapping[str, Path]:
        inputs = dict(self.baseline.inputs()) | self.train.outputs("model/")
        if self.evaluation.memorisation:
            inputs |= self.encode.outputs("train/") | self.train.outputs("trained_ids.txt")
        if self.production:
            inputs |= self.production.files(self.production_base, self.tier, self.project.digests)
        return inputs


class Evaluate(EvaluationJob):
    """Turn a tier's predictions into metrics, intervals and verdicts, and write its report."""

    stage = "evaluate"
    version = 3

    @property
    def predict(self) -> Predict:
        return Predict(self.project, self.name)

    @property
    def page(self) -> Path:
        return self.published()[WHOLE_BUILD] / "report.html"

    def needs(self) -> Sequence[Job]:
        self._refuse_what_would_fail_after_training()
        return [self.predict, Publish(self.project, self.name)]

    def settings(self) -> Json:
        config = self.project.config
        named = {"project": config.project, "tier": self.tier_name, "model": self.tier.model}
        return named | {"seed": config.seed} | self.evaluation.changes()

    def inputs(self) -> Mapping[str, Path]:
        corpus = ("eval.jsonl", "test.jsonl", "origins.jsonl", "subgroups.jsonl", "summary.json")
        production = self.predict.production
        return (
            self.predict.outputs()
            | Curate(self.project).outputs(*corpus)
            | self.metric_files()
            | (production.trained_id_files(self.project.digests)[0] if production else {})
            | self.encode.outputs("statistics.json")
            | self.train.outputs("metrics.jsonl", "timings.jsonl", "run.json", "trained_ids.txt")
            | self.lineage()
        )

    def published(self) -> Mapping[str, Path]:
        return {WHOLE_BUILD: RESULTS / self.tier_name / "eval"}

    def _refuse_what_would_fail_after_training(self) -> None:
        sources = self.project.config.data.sources
        for source in filter(None, (gate.source for gate in self.evaluation.gates)):
            if source not in sources:
                raise UserError(
                    f"evaluation.gates: there is no source '{source}'. The sources are: {', '.join(sources)}."
                )
        self.metric_files()
        ProductionModel.named_in(self.project.config)


class Gate(EvaluationJob):
    """Fail unless a tier's report meets every gate of the config. The report stays either way."""

    stage = "gate"
    version = 1

    @property
    def evaluate(self) -> Evaluate:
        return Evaluate(self.project, self.name)

    def needs(self) -> Sequence[Job]:
        return [self.evaluate]

    def inputs(self) -> Mapping[str, Path]:
        return self.evaluate.outputs("report.json")


class Compare(Job):
    """Put all tiers side by side, on the held-out rows that every one of them kept."""

    stage = "compare"
    version = 3

    def needs(self) -> Sequence[Evaluate]:
        return [Evaluate(self.project, name) for name in self.project.config.tiers]

    def settings(self) -> Json:
        config = self.project.config
        cascade = {"cascade": True} if config.cascade else {}
        named = {"project": config.project, "seed": config.seed, "tiers": list(config.tiers)}
        return named | cascade | {"differing": self.differing_settings()}

    def differing_settings(self) -> dict[str, Json]:
        """Each tier's value of every setting that shapes a model and in which they do not all agree."""
        shaping = [*_OF_OTHER_MODELS, *Tokens.model_fields, *Training.model_fields]
        tiers = {name: tier.model_dump(mode="json") for name, tier in self.project.config.tiers.items()}
        first = next(iter(tiers.values()))
        differing = (key for key in shaping if any(tier[key] != first[key] for tier in tiers.values()))
        return {key: {name: tier[key] for name, tier in tiers.items()} for key in differing}

    def inputs(self) -> Mapping[str, Path]:
        return {
            f"{job.name}/{role}": path
            for job in self.needs()
            for outputs in (
                job.outputs("report.json", "predictions.jsonl"),
                job.train.outputs("metrics.jsonl"),
            )
            for role, path in outputs.items()
        }

    def published(self) -> Mapping[str, Path]:
        return {"report.html": RESULTS / "report.html"}
