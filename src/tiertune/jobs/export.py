"""A trained tier to models that run without tiertune or PEFT."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.plan import Plan
from tiertune.chain.project import RESULTS
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.evaluation import Gate
from tiertune.jobs.models import TierJob
from tiertune.jobs.training import Publish, Train

REPORT = "export.json"

_NOT_CARRIED_OVER = (
    # Weights and training state in any form would still be the base's.
    *("*.safetensors", "*.bin", "*.index.json", "*.pt", "*.pth", "*.h5", "*.msgpack", "*.onnx", "*.gguf"),
    *("*.ot", "*.ckpt", "*.tflite", "adapter_config.json"),
    # These would overrule the tokenizer and template that training used.
    *("added_tokens.json", "special_tokens_map.json", "chat_template.*"),
    # These describe the base.
    *(".*", "README.md", "SHA256SUMS", "training_metadata.json", "metrics.jsonl", REPORT),
)


class ExportJob(TierJob):
    @property
    def train(self) -> Train:
        return Train(self.project, self.tier_name)

    @property
    def gates(self) -> list[Gate]:
        return [Gate(self.project, self.tier_name)] if self.project.config.evaluation.gates else []

    @property
    def precision(self) -> str:
        asked = self.project.config.export.precision
        return str(self.train.receipt.request.found["precision"]) if asked == "auto" else asked

    @property
    def tolerance(self) -> float | None:
        return self.project.config.export.tolerance

    @property
    def title(self) -> str:
        return f"{self.project.config.project} {self.tier_name}"

    def settings(self) -> Json:
        trained = {"model": self.tier.model, "method": self.tier.method}
        asked = self.project.config.export.changes()
        return {"title": self.title} | trained | {key: asked[key] for key in asked if key != "quantize"}

    def require_passed_gates(self) -> None:
        """Snakemake runs the gates first. This holds a script or command that is run by hand to them too."""
        for gate in self.gates:
            if Plan().reason(gate):
                raise UserError(
                    f"{self.tier_name} has not passed its evaluation.gates as it now stands, so it is not "
                    f"exported. Run `snakemake --cores 1 {gate.receipt_path}` to test them."
                )

    def trained_model_inputs(self) -> dict[str, Path]:
        """What it takes to load the trained model and to compare an export with it."""
        return (
            self.train.outputs("model/")
            | self.train.encode.outputs("encoding.json", "train/")
            | self.base_model.model_files()
        )


class Merge(ExportJob):
    """Fold a tier's training into its base model's files, and check the result."""

    stage = "merge"
    version = 2

    def needs(self) -> Sequence[Job]:
        return [Publish(self.project, self.tier_name), *self.gates]

    def carried_over(self) -> list[Path]:
        """The base's files that the merged model has too: its config, processor, licence, code."""
        return [
            path
            for path in self.base_model.all_files()
            if path.is_file() and not any(fnmatch(path.name, pattern) for pattern in _NOT_CARRIED_OVER)
        ]

    def inputs(self) -> Mapping[str, Path]:
        carried_over = {f"model/{path.name}": path for path in self.carried_over()}
        return self.trained_model_inputs() | self.train.encode.outputs("tokenizer/") | carried_over

    def published(self) -> Mapping[str, Path]:
        return {WHOLE_BUILD: RESULTS / self.tier_name / "merged"}


class Convert(ExportJob):
    """Write a tier's merged model for llama.cpp and Ollama, and check the result."""

    stage = "convert"
    version = 2

    @property
    def merge(self) -> Merge:
        return Merge(self.project, self.tier_name)

    def needs(self) -> Sequence[Job]:
        if self.tier.task != "chat":
            raise UserError(
                f"model.gguf is for `task: chat`, and {self.tier_name} has `task: {self.tier.task}`. "
                f"Build {self.merge.published()[WHOLE_BUILD]} instead."
            )
        return [self.merge]

    def inputs(self) -> Mapping[str, Path]:
        return self.merge.outputs() | self.trained_model_inputs()

    def published(self) -> Mapping[str, Path]:
        folder = RESULTS / self.tier_name
        return {"model.gguf": folder / "model.gguf", REPORT: folder / "model.gguf.json"}
