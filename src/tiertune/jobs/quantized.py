"""A tier's GGUF to smaller ones, each held to the gates by its own scores. A job's name is `TIER.KIND`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tiertune.chain.job import Job
from tiertune.chain.plan import Plan
from tiertune.chain.project import RESULTS, Project
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate, EvaluationJob, Predict
from tiertune.jobs.export import REPORT, Convert

MODEL_FILE = "model.gguf"


class QuantizedJob(EvaluationJob):
    @classmethod
    def all_of(cls, project: Project) -> list[Self]:
        config = project.config
        return [cls(project, f"{tier}.{kind}") for tier in config.tiers for kind in config.export.quantize]

    @property
    def tier_name(self) -> str:
        return self.project.config.tier_name(self.name.partition(".")[0])

    @property
    def kind(self) -> str:
        kind, listed = self.name.partition(".")[2], self.project.config.export.quantize
        if kind not in listed:
            raise UserError(
                f"`export.quantize` does not list '{kind}'. It lists {', '.join(listed) or 'nothing'}, "
                "and may list Q8_0 and Q4_K_M."
            )
        return kind

    @property
    def target(self) -> Path:
        return RESULTS / self.tier_name / f"model.{self.kind}.gguf"

    @property
    def convert(self) -> Convert:
        return Convert(self.project, self.tier_name)

    @property
    def predict(self) -> Predict:
        return Predict(self.project, self.tier_name)

    def require_current_needs(self) -> None:
        """Snakemake runs them first. A script that is run by hand must not take older scores or gates."""
        for need in self.needs():
            if reason := Plan().reason(need):
                raise UserError(f"{need.label} is due: {reason}. Run `snakemake --cores 1 {self.target}`.")


class Quantize(QuantizedJob):
    """Quantize a tier's GGUF, and keep what that file gives for every held-out row in llama.cpp."""

    stage = "quantize"
    version = 1

    def needs(self) -> Sequence[Job]:
        self._refuse_what_llama_cpp_cannot_measure()
        return [self.convert, self.predict]

    def settings(self) -> Json:
        return {"kind": self.kind} | self.predict.settings()

    def inputs(self) -> Mapping[str, Path]:
        trained_rows = ["train/"] if self.evaluation.memorisation else []
        general_text = self.evaluation.general_text
        return (
            self.convert.outputs(MODEL_FILE)
            | Curate(self.project).outputs("eval.jsonl", "test.jsonl")
            | self.encode.outputs("encoding.json", "tokenizer/", "eval/", *trained_rows)
            | self.predict.outputs("test/", "asked.json")
            | ({"general_text": general_text} if general_text else {})
        )

    def _refuse_what_llama_cpp_cannot_measure(self) -> None:
        evaluation, target = self.evaluation, self.target
        for gate in evaluation.gates:
            if gate.metric in evaluation.benchmarks:
                raise UserError(
                    f"{target} could not be held to the gate on {gate.metric}, since tiertune runs no "
                    "benchmark in llama.cpp. Remove that gate, or export without `export.quantize`."
                )
        if evaluation.num_beams > 1 and evaluation.max_generated_rows != 0:
            raise UserError(
                f"{target} could not be scored with `evaluation.num_beams: {evaluation.num_beams}`, since "
                "llama.cpp has no beam search. Set it to 1."
            )


class GateQuantized(QuantizedJob):
    """Publish a quantized GGUF beside its scores, or fail unless they meet every gate of the config."""

    stage = "gate_quantized"
    version = 1

    @property
    def quantize(self) -> Quantize:
        return Quantize(self.project, self.name)

    @property
    def evaluate(self) -> Evaluate:
        return Evaluate(self.project, self.tier_name)

    def needs(self) -> Sequence[Job]:
        return [self.quantize, self.evaluate]

    def settings(self) -> Json:
        return {"kind": self.kind} | self.evaluate.settings()

    def inputs(self) -> Mapping[str, Path]:
        trained = self.evaluate.outputs("report.json", "predictions.jsonl")
        return self.quantize.outputs() | trained | dict(self.evaluate.inputs())

    def published(self) -> Mapping[str, Path]:
        return {MODEL_FILE: self.target, REPORT: self.target.with_suffix(".gguf.json")}
