"""A run from step to step: its gradients, metrics, evaluations, checkpoints and its end."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tiertune.errors import UserError
from tiertune.examples import Example, Examples
from tiertune.files import Json
from tiertune.logs import NOTICE
from tiertune.modeling.device import peak_memory_bytes
from tiertune.training.checkpoints import Checkpoint, Checkpoints
from tiertune.training.digests import examples_digest, state_digest, steps_between_digests
from tiertune.training.history import History
from tiertune.training.methods import Method
from tiertune.training.opening_check import OpeningCheck
from tiertune.training.ranks import local_shard
from tiertune.training.replay_points import ReplayPoints
from tiertune.training.sampler import Sampler, draw
from tiertune.training.spec import TrainSpec
from tiertune.training.step import Stepper
from tiertune.training.strategy import describe

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 30 * 60


@dataclass
class Run:
    spec: TrainSpec
    examples: Examples
    held_out: Examples | None
    sampler: Sampler
    stepper: Stepper
    opening_check: OpeningCheck
    method: Method
    checkpoints: Checkpoints
    last: Checkpoint | None
    asked_to_stop: bool = False
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.history = self.last.history() if self.last else History()
        self.points = ReplayPoints(self.spec.scratch, self.spec.tier, self.sampler, self.stepper.ranks)
        # A finished run that this one continues had another schedule, so its steps cannot be replayed here.
        continues = self.last and not self.last.folder.is_relative_to(self.spec.scratch)
        if continues or not self.spec.tier.replay_points:
            self.history.digests = []
        named = self.stepper.loss.model.named_parameters()
        self.parameters: dict[str, Tensor] = {name: each for name, each in named if each.requires_grad}
        self._weights_interval = self._steps_between_digests()
        self.row: Json = {}
        self._step_started = self._clock = time.perf_counter()
        if self.last:
            self.load_parameters(self.last, "parameters")

    @property
    def is_finished(self) -> bool:
        stalled = self.history.has_stalled(self.spec.tier.early_stopping_patience)
        return stalled or self.history.step >= self.sampler.steps

    def begin(self, optimizer: Optimizer) -> None:
        if self.last:
            self.load_state(self.last, optimizer)
        self.points.resume(self.history)
        if self.last:
            self.points.check_room(self.history, self.last)
        if not self.history.digests and self.points.is_due(self.history):
            self.points.save(self.history, self.parts(optimizer))
        self._clock = time.perf_counter()

    def compute_gradients(self, optimizer: Optimizer) -> Tensor:
        """Returns their norm."""
        step, self._step_started = self.history.step + 1, time.perf_counter()
        # Seeded per step, so that dropout after a resume needs no saved random state.
        torch.manual_seed(draw(self.spec.seed, "step", step, self.stepper.ranks.rank))
        self.method.before_step(step, optimizer)
        examples = self._examples_of(step)
        metrics = self.stepper.gradients(examples)
        if self.spec.tier.train_vision:
            # A step of text alone gives the tower zeros on workers and ranks, and here perhaps nothing.
            # The optimizer treats the two differently.
            for each in self.parameters.values():
                if each.requires_grad and each.grad is None:
                    each.grad = torch.zeros_like(each)
        self.method.add_penalty()
        gradients = [each.grad for each in self.parameters.values() if each.grad is not None]
        total_norm = torch.nn.utils.get_total_norm(gradients)
        loss, norm = metrics.pop("loss"), float(getattr(total_norm, "full_tensor", total_norm.detach)())
        self._refuse_unless_finite(step, loss=loss, gradient=norm)
        self.row = {
            "step": step,
            "epoch": self.sampler.epoch(step),
            "loss": loss,
            "learning_rate": optimizer.param_groups[0]["lr"],
            "grad_norm": norm,
            **metrics,
            "trained_tokens": sum(example.trained_tokens for example in examples),
        }
        return total_norm

    def note_update(self) -> None:
        self.history.step = self.row["step"]
        self.row |= self.method.after_update(self.history.step)

    def finish_step(self, optimizer: Optimizer, track: Callable[[Json], None] | None) -> None:
        """Record the step, then evaluate and save where due."""
        history, tier, step = self.history, self.spec.tier, self.history.step
        tokens = int(self.examples.lengths[self.sampler.positions(step)].sum())
        history.timings.append(
            {"step": step, "seconds": time.perf_counter() - self._step_started, "tokens": tokens}
        )
        history.note_strategy(
            describe(self.stepper, tier) | {"turned_off": self.opening_check.turned_off}, step
        )
        self._show_progress()
        rows = [self.row]
        if self.held_out and self.sampler.ends_epoch(step):
            rows.append(self._evaluate(self.held_out, step))
        for row in rows:
            history.add(row)
            if track:
                track(row)

        if tier.replay_points:
            self._record_digests(step)
        # Before the checkpoint, since a run that resumes from there does not come here again.
        if not self.is_finished and self.points.is_due(history):
            self.points.save(history, self.parts(optimizer))

        overdue = time.perf_counter() - self._clock >= _SECONDS_BETWEEN_SAVES
        stop, overdue = map(any, zip(*self.stepper.ranks.gather((self.asked_to_stop, overdue)), strict=True))
        is_best = tier.keep_best and history.best_step == step
        if stop or overdue or is_best or self.is_finished or step % tier.save_steps == 0:
            self._save(optimizer, is_best)
        if stop:
            raise UserError(f"Told to stop, and saved step {step}. The same command resumes from there.")

    @torch.no_grad()
    def load_parameters(self, checkpoint: Checkpoint, part: str) -> None:
        saved = checkpoint.load(part)
        for name, parameter in self.parameters.items():
            local_shard(parameter).copy_(saved[name])

    def load_state(self, checkpoint: Checkpoint, optimizer: Optimizer) -> None:
        state = checkpoint.load("state")
        optimizer.load_state_dict(state["optimizer"])
        self.method.restore(state["method"])

    def parts(self, optimizer: Optimizer) -> dict[str, Any]:
        """All that the next step starts from, as a checkpoint holds it."""
        return {
            "parameters": {
                name: local_shard(parameter.detach()) for name, parameter in self.parameters.items()
            },
            "state": {"optimizer": optimizer.state_dict(), "method": self.method.state()},
        }

    def _examples_of(self, step: int) -> list[Example]:
        return [self.examples[position] for position in self.sampler.positions(step)]

    def _record_digests(self, step: int) -> None:
        digests = {"step": step, "examples": examples_digest(self._examples_of(step))}
        self.history.digests.append(digests)
        if step % self._weights_interval == 0 or self.points.ends_a_replay(self.history):
            digests["weights"] = state_digest(self.parameters, self.stepper.ranks)

    def _steps_between_digests(self) -> int:
        ranks, loss = self.stepper.ranks, self.stepper.loss
        trained = sum(parameter.numel() for parameter in self.parameters.values())
        return steps_between_digests(
            loss.model.num_parameters(),
            trained // ranks.count if ranks.sharded else trained,
            int(self.examples.lengths.sum()) / self.sampler.steps_per_epoch / ranks.count,
            loss.runtime.device,
        )

    def _evaluate(self, held_out: Examples, step: int) -> Json:
        loss = self.stepper.score(list(held_out))["loss"]
        self._refuse_unless_finite(step, **{"held-out loss": loss})
        log.log(NOTICE, "%s  held-out loss %.4f after step %d", self.spec.name, loss, step)
        return {"step": step, "epoch": self.sampler.epoch(step), "eval_loss": loss}

    def _save(self, optimizer: Optimizer, is_best: bool) -> None:
        history, now = self.history, time.perf_counter()
        history.seconds, self._clock = history.seconds + now - self._clock, now
        peak = peak_memory_bytes(self.stepper.loss.runtime.on_gpu)
        history.peak_memory_bytes = max(history.peak_memory_bytes, peak)
        # Each checkpoint holds the best weights so far, and so needs no other to resume from.
        carried: dict[str, str | Path] = {"best": "parameters"} if is_best else {}
        if not is_best and self.last and self.last.part("best").exists():
            carried = {"best": self.last.part("best")}
        self.last = self.checkpoints.save(history, self.parts(optimizer), carried)
        log.info("%s  saved %s", self.spec.name, self.last.folder)

    def _show_progress(self) -> None:
        step, steps = self.history.step, self.sampler.steps
        recent = [row["seconds"] for row in self.history.timings[-20:]]
        left = timedelta(seconds=round((steps - step) * sum(recent) / len(recent)))
        log.info(
            f"{self.spec.name}  step {step}/{steps}  epoch {self.row['epoch']:.2f}  "
            f"loss {self.row['loss']:.4f}  {self.history.tokens_per_second():,.0f} tokens/s  {left} left"
        )

    def _refuse_unless_finite(self, step: int, **values: float) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise UserError(
                    f"The {name} of {self.spec.name} is not finite ({value}) at step {step}, so "
                    "nothing was published. Lower `learning_rate`, or set `precision: fp32`."
                )
