"""What gpu-check concludes from the files of its runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tiertune.files import Json, read_json, read_jsonl, sha256_file
from tiertune.findings import Finding

_WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Run:
    steps: list[Json]
    timings: list[Json]
    facts: Json
    weights: str
    second_factors: NDArray[np.float32]
    """LoRA's, as one vector. They start at zero, so one step of plain SGD leaves the gradient in them."""

    @classmethod
    def of(cls, build: Path) -> Self:
        tensors = load_file(build / "model" / _WEIGHTS)
        return cls(
            steps=[row for row in read_jsonl(build / "metrics.jsonl") if "loss" in row],
            timings=list(read_jsonl(build / "timings.jsonl")),
            facts=read_json(build / "run.json"),
            weights=sha256_file(build / "model" / _WEIGHTS),
            second_factors=np.concatenate(
                [tensors[name].ravel() for name in sorted(tensors) if "lora_B" in name]
            ),
        )


def inspect_run(run: Run, on_gpu: bool) -> Iterator[Finding]:
    losses = [step["loss"] for step in run.steps]
    finite = all(_is_finite(step[name]) for step in run.steps for name in ("loss", "grad_norm"))
    yield Finding(
        finite, f"Every loss and gradient is finite. The loss went from {losses[0]} to {losses[-1]}."
    )
    check, kernels = run.facts["opening_check"], run.facts["kernels"]
    turned_off = "".join(f" `{name}` was turned off: {why}." for name, why in check["turned_off"].items())
    yield Finding(
        not turned_off,
        f"The opening check keeps every shortcut (gradient error {check['gradient_error']:g}, tolerance "
        f"{check['tolerance']:g}).{turned_off}",
    )
    named = ", ".join(f"{part} by {kernel}" for part, kernel in kernels.items())
    yield Finding(kernels["delta_rule"] == "fla" or not on_gpu, f"The device's fast kernels ran: {named}.")


def compare_gradients(what: str, run: Run, plain: Run) -> Finding:
    """Over a whole step of full-length examples, where the opening check has a few short ones."""
    error = np.linalg.norm(run.second_factors - plain.second_factors) / np.linalg.norm(plain.second_factors)
    allowed = plain.facts["opening_check"]["tolerance"]
    return Finding(
        bool(error <= allowed),
        f"{what} gives the plain gradient vector (error {error:.2g}, tolerance {allowed:g}).",
    )


def compare_bytes(what: str, first: Run, other: Run) -> Finding:
    digests = f"{first.weights[:12]}, {other.weights[:12]}"
    return Finding(first.weights == other.weights, f"{what} gives the same bytes ({digests}).")


def compare_resumed(first: Run, resumed: Run) -> Finding:
    step = resumed.facts["resumed_from_step"]
    if not 0 < step < len(first.steps):
        return Finding(False, "A run resumes part-way: it started again, or had ended before it was stopped.")
    return compare_bytes(f"A run resumed from step {step}", first, resumed)


def inspect_report(report: Json) -> Iterator[Finding]:
    base, tuned, rows = report["base"]["loss"], report["tuned"]["loss"], report["rows"]
    yield Finding(tuned < base, f"Evaluation finds a lower held-out loss ({base:.3f} to {tuned:.3f}).")
    yield Finding(
        rows["generated"] > 0, f"Generation answers {rows['generated']} prompts from finite logits."
    )


def inspect_merge(agreement: Json) -> Finding:
    found, allowed = agreement["mean_divergence"], agreement["tolerance"]
    return Finding(
        found <= allowed, f"The merged model agrees with the adapter (KL {found:.2g}, tolerance {allowed:g})."
    )


def speed(name: str, seconds: list[float], tokens: list[int], peak_memory_bytes: int) -> str:
    """Medians, since the first steps also compile kernels."""
    rate = median(count / taken for count, taken in zip(tokens, seconds, strict=True))
    return f"| {name} | {median(seconds):.3f} s | {rate:,.0f} | {peak_memory_bytes / 2**30:.1f} GiB |"


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
