"""TRL's trainer, or transformers' for the other tasks, around our step.

It keeps the optimizer, the schedule, clipping and the trackers. One of its batches is one of our steps.
"""

from typing import Any

import torch
from bitsandbytes.optim import AdamW8bit, PagedAdamW8bit
from datasets import Dataset
from transformers import (
    Adafactor,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from trl import SFTConfig, SFTTrainer

from tiertune.training.run import Run
from tiertune.training.trackers import direct_trackers

# Given as classes, since Unsloth swaps an optimizer that is asked for by name.
_OPTIMIZERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "adamw": (torch.optim.AdamW, {"fused": True}),
    "adamw_8bit": (AdamW8bit, {}),
    "paged_adamw_8bit": (PagedAdamW8bit, {}),
    "adafactor": (Adafactor, {"scale_parameter": False, "relative_step": False}),
    "sgd": (torch.optim.SGD, {}),
}


def train_to_the_end(run: Run) -> None:
    tier, model = run.assignment.tier, run.stepper.loss.model
    optimizer, options = _OPTIMIZERS[tier.optimizer]
    given = {"model": model, "optimizer_cls_and_kwargs": (optimizer, options | {"lr": tier.learning_rate})}
    direct_trackers(run.assignment)
    # The step sums gradients over the ranks itself, so accelerate must not wrap the model to average them.
    model._is_accelerate_prepared = True

    weights = {name: parameter.data for name, parameter in run.parameters.items()}
    if tier.task == "chat":
        arguments = SFTConfig(
            **_arguments(run), loss_type="nll", max_length=None, dataset_kwargs={"skip_prepare_dataset": True}
        )
        tokenizer = AutoTokenizer.from_pretrained(
            run.assignment.tokens / "tokenizer", trust_remote_code=tier.trust_remote_code
        )
        # It insists on a dataset, which the step then makes no use of.
        unused = Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})
        trainer = _ChatTrainer(args=arguments, processing_class=tokenizer, train_dataset=unused, **given)
    else:
        trainer = _TaskTrainer(args=TrainingArguments(**_arguments(run)), **given)
    if tier.has_adapter:
        # TRL rounds the adapter of a quantized model to bf16.
        for name, parameter in run.parameters.items():
            parameter.data = weights[name]

    trainer.run = run
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Events(run, trainer))
    trainer.train()


def _arguments(run: Run) -> dict[str, Any]:
    tier, runtime = run.assignment.tier, run.stepper.loss.runtime
    return {
        "output_dir": str(run.assignment.scratch / "trainer"),
        "run_name": run.assignment.name,
        "report_to": list(tier.report_to) or "none",
        "seed": run.assignment.seed,
        "max_steps": run.schedule.steps,
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 1,
        "learning_rate": tier.learning_rate,
        "lr_scheduler_type": tier.scheduler.replace("constant", "constant_with_warmup"),
        "warmup_steps": run.schedule.warmup_steps,
        "weight_decay": tier.weight_decay,
        "max_grad_norm": tier.max_grad_norm,
        "use_cpu": not runtime.on_gpu,
        "bf16": runtime.on_gpu and runtime.precision == "bf16",
        "gradient_checkpointing": runtime.unsloth_kernels
        and run.stepper.loss.model.is_gradient_checkpointing,
        "logging_strategy": "no",
        "save_strategy": "no",
        "disable_tqdm": True,
    }


class _OurStep:
    run: Run
    optimizer: Any

    def get_train_dataloader(self) -> list[dict[str, Any]]:
        return [{}] * (self.run.schedule.steps - self.run.history.step)

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        loss = self.run.compute_gradients(self.optimizer)
        return torch.tensor(loss, device=self.run.stepper.loss.runtime.device)


class _ChatTrainer(_OurStep, SFTTrainer):  # type: ignore[misc]
    pass


class _TaskTrainer(_OurStep, Trainer):  # type: ignore[misc]
    pass


class _Events(TrainerCallback):  # type: ignore[misc]
    def __init__(self, run: Run, trainer: Any) -> None:
        self._run, self._trainer = run, trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        optimizer, scheduler, step = (
            self._trainer.optimizer,
            self._trainer.lr_scheduler,
            self._run.history.step,
        )
        self._run.begin(optimizer)
        # The rate is a function of the step. Working it out also serves a run whose end has moved.
        state.global_step = scheduler.last_epoch = step
        for group, factor in zip(optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = args.learning_rate * factor(step)

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._run.note_update()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        for row in self._run.finish_step(self._trainer.optimizer):
            state.epoch = row["epoch"]
            self._trainer.log({name: value for name, value in row.items() if isinstance(value, float)})
        control.should_training_stop = self._run.is_finished
