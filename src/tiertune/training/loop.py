"""The training loop: gradients, clipping, the update, then the record."""

from collections.abc import Callable
from contextlib import nullcontext

from torch import nn
from torch.optim import Optimizer

from tiertune.training.optim import make_optimizer, schedule
from tiertune.training.run import Run
from tiertune.training.trackers import open_trackers


def train_to_the_end(run: Run) -> None:
    tier = run.spec.tier
    optimizer = make_optimizer(run.stepper.loss.model, run.parameters, tier)
    set_rates = schedule(optimizer, tier, run.sampler)
    run.begin(optimizer)
    with (
        open_trackers(run.spec, run.history.metrics) if run.stepper.ranks.is_first else nullcontext() as track
    ):
        while not run.is_finished:
            take_step(run, optimizer, set_rates)
            run.finish_step(optimizer, track)


def take_step(run: Run, optimizer: Optimizer, set_rates: Callable[[int], None]) -> None:
    set_rates(run.history.step)
    norm = run.compute_gradients(optimizer)
    if limit := run.spec.tier.max_grad_norm:
        nn.utils.clip_grads_with_norm_(run.parameters.values(), limit, norm)
    optimizer.step()
    run.note_update()
    optimizer.zero_grad()
