"""The files of a finished run: the model, its metrics, and what was really used."""

import os
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError

from tiertune.files import Json, files_under, link_or_copy, write_json, write_jsonl
from tiertune.modeling.architecture import Model
from tiertune.modeling.kernels import kernels_in_use
from tiertune.modeling.nf4 import describe_nf4
from tiertune.training import adapters
from tiertune.training.checkpoint_layout import LAST_CHECKPOINT
from tiertune.training.optim import OPTIMIZERS
from tiertune.training.run import Run


def write_outputs(run: Run, shapes: Model, resumed_from_step: int) -> None:
    out, tier, history = run.spec.out, run.spec.tier, run.history
    assert run.last, "the last step saves a checkpoint"
    best_step = history.best_step if tier.keep_best else None
    if best_step:
        run.load_parameters(run.last, "best")
    save_model(run, shapes, out / "model")
    if not run.stepper.ranks.is_first:
        return
    for name, path in files_under(run.last.folder).items():
        link_or_copy(path, out / LAST_CHECKPOINT / name)
    run.points.write(history, best_step or history.step, out)
    rows = run.sampler.ids_seen(best_step or history.step)
    (out / "trained_ids.txt").write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
    write_jsonl(out / "metrics.jsonl", history.metrics)
    write_jsonl(out / "timings.jsonl", history.timings)
    facts = {"format_version": 1, "train_samples": len(rows), "resumed_from_step": resumed_from_step}
    write_json(out / "run.json", facts | _progress(run, best_step) | _means(run, shapes))


def save_model(run: Run, shapes: Model, folder: Path) -> None:
    model, tier, ranks = run.stepper.loss.model, run.spec.tier, run.stepper.ranks
    state = ranks.whole_state(model)
    if not ranks.is_first:
        return
    try:
        if tier.has_adapter:
            adapters.save_adapter(model, shapes, tier, folder)
        else:
            model.save_pretrained(folder, state_dict=state)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(folder)) from None
        raise


def _progress(run: Run, best_step: int | None) -> Json:
    history, published = run.history, best_step or run.history.step
    steps = [row for row in history.metrics if "loss" in row and row["step"] <= published]
    trained_tokens = sum(row["trained_tokens"] for row in steps)

    def mean(name: str) -> float:
        return float(sum(row[name] * row["trained_tokens"] for row in steps) / trained_tokens)

    final_metrics = {"train_loss": mean("loss"), "last_step_loss": steps[-1]["loss"]}
    if "token_accuracy" in steps[-1]:
        final_metrics["token_accuracy"] = mean("token_accuracy")
    if history.evaluations:
        final_metrics["eval_loss"] = next(
            row["eval_loss"] for row in history.evaluations if row["step"] == published
        )
    epochs = run.sampler.epoch(history.step)
    return {
        "steps": history.step,
        "num_epochs": int(epochs) if epochs.is_integer() else epochs,
        "warmup_steps": run.sampler.warmup_steps,
        "stopped_early": history.step < run.sampler.steps,
        "best_step": best_step,
        "best_checkpoint": f"step-{history.best_step}" if history.best_step else None,
        "last_checkpoint": f"step-{history.step}",
        "trained_tokens": trained_tokens,
        "final_metrics": final_metrics,
        "duration_seconds": round(history.seconds, 3),
        "tokens_per_second": round(history.tokens_per_second(history.step), 1),
        "peak_memory_bytes": history.peak_memory_bytes,
    }


def _means(run: Run, shapes: Model) -> Json:
    runtime, tier = run.stepper.loss.runtime, run.spec.tier
    kernels = kernels_in_use(run.stepper.loss.model)
    used = [
        *(["unsloth"] if runtime.backend == "unsloth" else []),
        *(["peft"] if tier.has_adapter else []),
        *(["bitsandbytes"] if tier.quantized or OPTIMIZERS[tier.optimizer].in_bitsandbytes else []),
        *(["fla-core"] if "fla" in kernels.values() else []),
        "transformers",
        "torch",
    ]
    return {
        "backend": runtime.backend,
        "precision": runtime.precision,
        "quantization": describe_nf4(shapes) if tier.quantized else None,
        "trainable_parameters": sum(parameter.numel() for parameter in run.parameters.values()),
        "ranks": run.stepper.ranks.count,
        "threads": runtime.threads,
        "memory_bytes": runtime.memory_bytes,
        "kernels": kernels,
        "opening_check": asdict(run.opening_check),
        "strategies": run.history.strategies,
        "hardware": runtime.device_name if runtime.on_gpu else f"{runtime.device_name} (CPU)",
        # `replay` tells CPUs of one name apart by this.
        "cpu_instructions": None if runtime.on_gpu else torch.backends.cpu.get_cpu_capability(),
        "framework": ", ".join(f"{name} {version(name)}" for name in used),
        "settings": tier.model_dump(mode="json"),
    }
