"""One rank's part in training steps again, by the loop's own code, and comparing what comes of them."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.optim import Optimizer

from tiertune.chain.differences import differences
from tiertune.config.start_folders import METADATA
from tiertune.errors import UserError
from tiertune.files import Json, files_under, read_json, read_jsonl, sha256_file
from tiertune.modeling.architecture import Model, skeleton
from tiertune.modeling.device import choose_runtime
from tiertune.replay.outcomes import Comparison, Outcome, ReplaySpec
from tiertune.replay.stretches import Stretch
from tiertune.training.checkpoints import Checkpoint
from tiertune.training.digests import state_digest
from tiertune.training.fit import prepare
from tiertune.training.loop import take_step
from tiertune.training.metadata import name_base_model
from tiertune.training.optim import make_optimizer, schedule
from tiertune.training.outputs import save_model
from tiertune.training.ranks import Ranks
from tiertune.training.run import Run
from tiertune.training.step import Stepper, enable_checkpointing
from tiertune.training.strategy import describe

log = logging.getLogger(__name__)

_MALFORMED = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    UnpicklingError,
)


def replay_steps(spec: ReplaySpec) -> Outcome | None:
    """Only the first rank has the outcome."""
    metadata = read_json(spec.published / METADATA)
    first = _strategy_at(metadata, spec.stretches[0].start + 1)
    tier = spec.train.tier.model_copy(update={"gradient_checkpointing": first["gradient_checkpointing"]})
    runtime = choose_runtime(tier)
    ranks = Ranks.join(
        runtime, tier.ranks, sharded=tier.sharding == "fsdp", sequence_parallel=tier.sequence_parallel
    )
    shapes = skeleton(spec.train.model_folder, tier)
    with ExitStack() as while_training:
        train = spec.train.model_copy(update={"tier": tier})
        replay = _Replay(spec, metadata, prepare(train, shapes, runtime, ranks, while_training, saves=False))
        for stretch in spec.stretches:
            replay.train(stretch)
    replay.compare_model(shapes)
    ranks.leave()
    return replay.outcome if ranks.is_first else None


class _Replay:
    def __init__(self, spec: ReplaySpec, metadata: Json, run: Run) -> None:
        self._spec, self._metadata, self._run, self._ranks = spec, metadata, run, run.stepper.ranks
        self._rows = {
            row["step"]: row for row in read_jsonl(spec.published / "metrics.jsonl") if "loss" in row
        }
        self._weights = {row["step"]: row.get("weights") for row in read_jsonl(spec.digests)}
        self.outcome = Outcome()

    def train(self, stretch: Stretch) -> None:
        """A stretch from step 0 must be the first, since it starts from the model as it was loaded."""
        run, tier = self._run, self._run.spec.tier
        optimizer = make_optimizer(run.stepper.loss.model, run.parameters, tier)
        set_rates = schedule(optimizer, tier, run.sampler)
        run.history.step = stretch.start
        if stretch.start:
            with _readable(self._spec.checkpoints[stretch.start], self._ranks) as checkpoint:
                run.load_parameters(checkpoint, "parameters")
                run.load_state(checkpoint, optimizer)
        for step in range(stretch.start + 1, stretch.end + 1):
            strategy = _strategy_at(self._metadata, step)
            _follow(run.stepper, strategy)
            take_step(run, optimizer, set_rates)
            self._note_unlike(strategy)
            found = self._compare(step, optimizer)
            self.outcome.comparisons += found
            verdict = "as recorded" if all(one.same for one in found) else "DIFFERENT"
            log.info("%s  step %d  loss %.4f  %s", run.spec.name, step, run.row["loss"], verdict)

    def compare_model(self, shapes: Model) -> None:
        folder, published = self._run.spec.out, self._spec.published
        save_model(self._run, shapes, folder)
        if not self._ranks.is_first:
            return
        name_base_model(
            folder, {"id": self._metadata["model_id"], "revision": self._metadata["model_revision"]}
        )
        files = files_under(folder)
        same = all(
            (published / name).is_file() and sha256_file(path) == sha256_file(published / name)
            for name, path in files.items()
        )
        distance = 0.0 if same else _distance_of_files(folder, published)
        step = self._run.history.step
        self.outcome.comparisons.append(Comparison(step=step, of="published", same=same, distance=distance))
        self.outcome.model_files = list(files)

    def _compare(self, step: int, optimizer: Optimizer) -> list[Comparison]:
        run, ranks, row = self._run, self._ranks, self._rows.get(step, {})
        apart = abs(run.row["loss"] - row["loss"]) / (abs(row["loss"]) or 1) if row else None
        found = [Comparison(step=step, of="metrics", same=run.row == row, distance=apart)]
        if digest := self._weights.get(step):
            found.append(
                Comparison(step=step, of="weights", same=state_digest(run.parameters, ranks) == digest)
            )
        if folder := self._spec.checkpoints.get(step):
            # The optimizer's state too: a made-up one can steer the next stretch to any weights.
            ours = run.parts(optimizer)
            with _readable(folder, ranks) as checkpoint:
                kept = {name: checkpoint.load(name) for name in ours}
                same = state_digest(ours, ranks) == state_digest(kept, ranks)
                apart = 0.0 if same else _distance(ours["parameters"], kept["parameters"], ranks)
            found.append(Comparison(step=step, of="checkpoint", same=same, distance=apart))
        return found

    def _note_unlike(self, recorded: Json) -> None:
        here = describe(self._run.stepper, self._run.spec.tier) | {
            "turned_off": self._run.opening_check.turned_off
        }
        for name, (then, now) in differences(_deciding(recorded), _deciding(here)).items():
            if (text := f"{name} went from {then} to {now}") not in self.outcome.unlike:
                self.outcome.unlike.append(text)


def _strategy_at(metadata: Json, step: int) -> Json:
    strategies: list[Json] = metadata["strategies"]
    return next((one for one in reversed(strategies) if one["from_step"] <= step), strategies[0])


def _follow(stepper: Stepper, strategy: Json) -> None:
    """What a run can change part-way, when it resumes or runs out of memory."""
    model = stepper.loss.model
    if strategy["gradient_checkpointing"] and not model.is_gradient_checkpointing:
        enable_checkpointing(model)
    elif model.is_gradient_checkpointing and not strategy["gradient_checkpointing"]:
        model.gradient_checkpointing_disable()
    if stepper.workers:
        stepper.shares_prefix = strategy["shared_prefix"]
        return
    stepper.token_budget = strategy["token_budget"]
    if strategy["threads"]:
        torch.set_num_threads(strategy["threads"])


def _deciding(strategy: Json) -> Json:
    """The number of workers changes no byte."""
    return {
        name: strategy.get(name) for name in ("token_budget", "fused_head", "nf4_expanded", "kernels")
    } | {
        "batching": re.sub(r"on \d+ CPU", "on CPU", strategy["batching"]),
        "turned_off": sorted(strategy.get("turned_off", ())),
    }


@contextmanager
def _readable(folder: Path, ranks: Ranks) -> Iterator[Checkpoint]:
    try:
        yield Checkpoint(folder, ranks)
    except _MALFORMED as error:
        raise UserError(f"{folder} is not a checkpoint of this run ({type(error).__name__}).") from None


def _distance(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], ranks: Ranks) -> float | None:
    """None where they are not weights of one model."""
    apart = size = 0.0
    if {name: each.shape for name, each in ours.items()} == {
        name: each.shape for name, each in theirs.items()
    }:
        for name, tensor in theirs.items():
            apart += float((ours[name].cpu().double() - tensor).square().sum())
            size += float(tensor.double().square().sum())
    apart, size = map(sum, zip(*ranks.gather((apart, size)), strict=True))
    return math.sqrt(apart / size) if size and math.isfinite(apart + size) else None


def _distance_of_files(ours: Path, theirs: Path) -> float | None:
    names = [path.name for path in ours.glob("*.safetensors")]
    try:
        first, second = (
            {key: tensor for name in names for key, tensor in load_file(folder / name).items()}
            for folder in (ours, theirs)
        )
    except (OSError, SafetensorError):
        return None
    return _distance(first, second, Ranks())
