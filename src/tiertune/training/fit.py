"""One rank's part in training a tier: load, resume, train, and write the build."""

import logging
from contextlib import ExitStack

import torch

from tiertune.errors import UserError
from tiertune.examples import Encoding, Examples
from tiertune.logs import NOTICE
from tiertune.modeling.architecture import Model, skeleton, text_model
from tiertune.modeling.device import Runtime, choose_runtime
from tiertune.modeling.loading import load_base
from tiertune.modeling.losses import Loss
from tiertune.objectives import objective_for
from tiertune.training import adapters, starting
from tiertune.training.checkpoint_layout import LAST_CHECKPOINT
from tiertune.training.checkpoints import Checkpoint, Checkpoints
from tiertune.training.dropout import without_dropout
from tiertune.training.images import check_images, checking_images, first_with_image
from tiertune.training.loop import train_to_the_end
from tiertune.training.memory import Footprint, MemoryPlan
from tiertune.training.methods import method_for
from tiertune.training.opening_check import check_shortcuts
from tiertune.training.outputs import write_outputs
from tiertune.training.preflight import check_tier, refuse, saved_bytes
from tiertune.training.ranks import Ranks
from tiertune.training.run import Run
from tiertune.training.sampler import Sampler
from tiertune.training.spec import TrainSpec
from tiertune.training.step import enable_checkpointing
from tiertune.training.stopping import stop_requests
from tiertune.training.strategy import Strategy, describe
from tiertune.training.unsloth_backend import forget_earlier_passes, load_with_unsloth

log = logging.getLogger(__name__)


def fit(spec: TrainSpec) -> None:
    tier = spec.tier
    runtime = choose_runtime(tier)
    ranks = Ranks.join(
        runtime, tier.ranks, sharded=tier.sharding == "fsdp", sequence_parallel=tier.sequence_parallel
    )
    shapes = skeleton(spec.model_folder, tier)
    with ExitStack() as while_training:
        run = prepare(spec, shapes, runtime, ranks, while_training)
        resumed_from_step = run.history.step
        if resumed_from_step:
            log.log(
                NOTICE, "%s  resuming from step %d of %d", spec.name, resumed_from_step, run.sampler.steps
            )
        while_training.enter_context(stop_requests(lambda: setattr(run, "asked_to_stop", True)))
        if not run.is_finished:
            train_to_the_end(run)
    if run.asked_to_stop or not run.is_finished:
        raise UserError(f"Training stopped at step {run.history.step}. The same command resumes.")
    write_outputs(run, shapes, resumed_from_step)
    ranks.leave()


def prepare(
    spec: TrainSpec,
    shapes: Model,
    runtime: Runtime,
    ranks: Ranks,
    while_training: ExitStack,
    *,
    saves: bool = True,
) -> Run:
    tier, tokens = spec.tier, spec.tokens
    examples, encoding = Examples(tokens / "train", spec.scores), Encoding.read(tokens / "encoding.json")
    objective = objective_for(tier, encoding.classes)
    sampler = Sampler(examples.ids, tier, spec.seed, objective.group_size)
    longest = int(examples.lengths.max()) * objective.group_size
    held_out = Examples(tokens / "eval", spec.scores) if tier.evaluates_while_training else None
    if held_out is not None and not held_out:
        raise UserError(
            f"{spec.name} evaluates after each epoch, and no row is held out. Raise "
            "`data.eval_fraction`, or remove `eval_each_epoch`, `keep_best` and `early_stopping_patience`."
        )
    refuse(check_images(tier, runtime.backend, examples, held_out))
    splits, image_tokens = [examples, held_out] if held_out else [examples], examples.image_tokens()
    checkpoints = Checkpoints(spec.scratch / "checkpoints", tier.keep_checkpoints, ranks)
    last = checkpoints.newest()
    if last is None and spec.continues:
        last = Checkpoint(spec.continues / LAST_CHECKPOINT, ranks)
    # The disk that a resumed run needs is already taken, by its own checkpoints.
    results = spec.scratch if saves and not last else None
    refuse(
        check_tier(tier, shapes, runtime, longest, results, int(image_tokens.max()) * objective.group_size)
    )

    torch.set_num_threads(runtime.threads)
    if runtime.on_gpu:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # That mode would also fill every new tensor, which no kernel here reads before writing.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    footprint = Footprint.of(shapes, tier, runtime, float((image_tokens / examples.lengths).max()))
    memory = MemoryPlan.choose(footprint, tier, runtime, longest)
    if ranks.sequence_group:
        # Ranks that share examples must make the same passes, even on cards of different sizes.
        memory = ranks.gather(memory)[0]
    model = _load(spec, shapes, runtime, encoding, memory, sampler.steps)
    if not objective.dropout:
        while_training.enter_context(without_dropout(model, keep_adapters=True))
    if ranks.sharded:
        ranks.shard(model, runtime)
    method = method_for(model, tier, spec.seed)
    strategy = Strategy(Loss(model, encoding, runtime, objective), tier, memory, ranks)
    with_images = checking_images(spec, strategy.loss, splits, while_training, saved_bytes(tier, footprint))
    with method.as_in_a_step(), with_images:
        first_step = first_with_image(examples, objective.group_size)
        first_step += [examples[position] for position in sampler.positions(1)]
        stepper, check = check_shortcuts(strategy, objective, first_step)
    if runtime.unsloth_kernels:
        forget_earlier_passes()
    if stepper.workers:
        # The update too then runs on one thread, and its sums do not depend on how many there are.
        torch.set_num_threads(1)

    log.log(
        NOTICE,
        f"{spec.name}  {tier.model}, {tier.method}, {runtime.precision}, {runtime.backend} on "
        f"{runtime.device_name}: {len(examples):,} examples in {sampler.steps:,} steps",
    )
    choices = describe(stepper, tier).items()
    log.info(
        "%s  %s",
        spec.name,
        "; ".join(f"{name}: {value}" for name, value in choices if value is not None),
    )
    log.info(
        f"{spec.name}  opening check: the gradient is {check.gradient_error:g} off the plain one, "
        f"and {check.tolerance:g} is allowed"
    )
    return Run(spec, examples, held_out, sampler, stepper, check, method, checkpoints, last)


def _load(
    spec: TrainSpec,
    shapes: Model,
    runtime: Runtime,
    encoding: Encoding,
    memory: MemoryPlan,
    steps: int,
) -> Model:
    tier = spec.tier
    targets = adapters.target_modules(shapes, tier) if tier.has_adapter else []
    if runtime.backend == "unsloth":
        model = load_with_unsloth(spec, runtime, targets, memory.checkpointing)
    else:
        model = load_base(spec.model_folder, tier, runtime, encoding, seed=spec.seed, training=True)
        if tier.has_adapter:
            model = adapters.attach(model, tier, targets, spec.seed, steps, starting.trained_tokens(spec))
        elif text_model(model)[1] is not model.base_model and not tier.train_vision:
            # Weight decay would change the tower, even where no image reaches it.
            model.base_model.requires_grad_(False)
            text_model(model)[1].requires_grad_(True)
        if memory.checkpointing:
            enable_checkpointing(model)
    if tier.has_adapter:
        adapters.confirm_coverage(model, shapes, tier)
    if spec.start_adapter:
        starting.load_adapter(model, shapes, spec.start_adapter)
    return model
