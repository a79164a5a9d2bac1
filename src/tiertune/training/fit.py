"""One rank's part in training a tier: load, resume, train, and write the build."""

import logging

import torch

from tiertune.errors import UserError
from tiertune.examples import Encoding, Examples, untrained_tokens
from tiertune.modeling.architecture import Model, skeleton, text_model
from tiertune.modeling.device import Runtime, choose_runtime
from tiertune.modeling.loading import load_base
from tiertune.modeling.losses import Loss
from tiertune.training import adapters
from tiertune.training.assignment import Assignment
from tiertune.training.checkpoints import Checkpoint, Checkpoints
from tiertune.training.loop import train_to_the_end
from tiertune.training.memory import Allowance, Footprint
from tiertune.training.methods import method_for
from tiertune.training.opening_check import check_shortcuts
from tiertune.training.outputs import LAST_CHECKPOINT, write_outputs
from tiertune.training.preflight import check_tier, refuse
from tiertune.training.ranks import Ranks
from tiertune.training.run import Run
from tiertune.training.schedule import Schedule
from tiertune.training.step import enable_checkpointing
from tiertune.training.stopping import stop_requests
from tiertune.training.strategy import Strategy, describe
from tiertune.training.unsloth_backend import forget_earlier_passes, load_with_unsloth

log = logging.getLogger(__name__)


def fit(assignment: Assignment) -> None:
    tier = assignment.tier
    runtime = choose_runtime(tier)
    ranks = Ranks.join(runtime, tier.ranks, sharded=tier.sharding == "fsdp")
    shapes = skeleton(assignment.model_folder, tier)
    run = _prepare(assignment, shapes, runtime, ranks)
    resumed_from_step = run.history.step
    if resumed_from_step:
        log.info("%s  resuming from step %d of %d", assignment.name, resumed_from_step, run.schedule.steps)

    with stop_requests(lambda: setattr(run, "asked_to_stop", True)):
        if not run.is_finished:
            train_to_the_end(run)
    if run.asked_to_stop or not run.is_finished:
        raise UserError(f"Training stopped at step {run.history.step}. The same command resumes.")
    write_outputs(run, shapes, resumed_from_step)
    ranks.leave()


def _prepare(assignment: Assignment, shapes: Model, runtime: Runtime, ranks: Ranks) -> Run:
    tier, tokens = assignment.tier, assignment.tokens
    examples, encoding = Examples(tokens / "train"), Encoding.read(tokens / "encoding.json")
    schedule, longest = Schedule(examples.ids, tier, assignment.seed), int(examples.lengths.max())
    held_out = Examples(tokens / "eval") if tier.evaluates_while_training else None
    if held_out is not None and not held_out:
        raise UserError(
            f"{assignment.name} evaluates after each epoch, and no row is held out. Raise "
            "`data.eval_fraction`, or remove `eval_each_epoch`, `keep_best` and `early_stopping_patience`."
        )
    checkpoints = Checkpoints(assignment.scratch / "checkpoints", tier.keep_checkpoints, ranks)
    last = checkpoints.newest()
    if last is None and assignment.continues:
        last = Checkpoint(assignment.continues / LAST_CHECKPOINT, ranks)
    # The disk that a resumed run needs is already taken, by its own checkpoints.
    refuse(check_tier(tier, shapes, runtime, longest, None if last else assignment.scratch))

    torch.set_num_threads(runtime.threads)
    if runtime.on_gpu:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # That mode would also fill every new tensor, which no kernel here reads before writing.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    allowance = Allowance.choose(Footprint.of(shapes, tier, runtime), tier, runtime, longest)
    model = _load(assignment, shapes, runtime, encoding, allowance, schedule.steps)
    if ranks.sharded:
        ranks.shard(model, runtime)
    strategy = Strategy(Loss(model, encoding, runtime), tier, allowance, ranks)
    method = method_for(model, tier, assignment.seed)
    with method.as_in_a_step():
        stepper, check = check_shortcuts(strategy, [examples[position] for position in schedule.positions(1)])
    if runtime.unsloth_kernels:
        forget_earlier_passes()
    if stepper.workers:
        # The update too then runs on one thread, and its sums do not depend on how many there are.
        torch.set_num_threads(1)

    log.info(
        f"{assignment.name}  {tier.model}, {tier.method}, {runtime.precision}, {runtime.backend} on "
        f"{runtime.device_name}: {len(examples):,} examples in {schedule.steps:,} steps"
    )
    choices = describe(stepper, tier).items()
    log.info(
        "%s  %s",
        assignment.name,
        "; ".join(f"{name}: {value}" for name, value in choices if value is not None),
    )
    log.info(
        f"{assignment.name}  opening check: the gradient is {check.gradient_error:g} off the plain one, "
        f"and {check.tolerance:g} is allowed"
    )
    return Run(assignment, examples, held_out, schedule, stepper, check, method, checkpoints, last)


def _load(
    assignment: Assignment,
    shapes: Model,
    runtime: Runtime,
    encoding: Encoding,
    allowance: Allowance,
    steps: int,
) -> Model:
    tier = assignment.tier
    targets = adapters.target_modules(shapes, tier) if tier.has_adapter else []
    if runtime.backend == "unsloth":
        model = load_with_unsloth(assignment, runtime, targets, allowance.checkpointing)
    else:
        model = load_base(
            assignment.model_folder, tier, runtime, encoding, seed=assignment.seed, training=True
        )
        if tier.has_adapter:
            model = adapters.attach(
                model, tier, targets, assignment.seed, steps, untrained_tokens(assignment.tokens)
            )
        elif text_model(model)[1] is not model.base_model:
            # Text never reaches a vision tower, and weight decay must not either.
            model.base_model.requires_grad_(False)
            text_model(model)[1].requires_grad_(True)
        if allowance.checkpointing:
            enable_checkpointing(model)
    if tier.has_adapter:
        adapters.confirm_coverage(model, shapes, tier)
    return model
