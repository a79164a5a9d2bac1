"""What a run whose examples have images does beyond one on text."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tiertune.config import Tier
from tiertune.examples import Example, Examples
from tiertune.findings import Finding
from tiertune.modeling.architecture import Model, patches_per_token, vision_layers, vision_tower
from tiertune.modeling.features import FeatureStore
from tiertune.modeling.losses import Loss
from tiertune.modeling.vision import confirm_images, keep_features
from tiertune.training.dropout import without_dropout
from tiertune.training.sampler import Sampler
from tiertune.training.spec import TrainSpec


def check_images(tier: Tier, backend: str, train: Examples, held_out: Examples | None) -> Iterator[Finding]:
    if tier.train_vision and not train.images:
        yield Finding(False, "`train_vision` is set, and no training example has an image. Remove it.")
    if not (train.images or (held_out and held_out.images)):
        return
    if backend == "unsloth":
        yield Finding(False, "`backend: unsloth` is not offered for images. Set `backend: transformers`.")
    if tier.sharding == "fsdp":
        yield Finding(False, "`sharding: fsdp` is not offered for images. Set `sharding: ddp`.")
    tower = "trained" if tier.train_vision else "frozen, so each one's features are computed once"
    largest = max((image.tokens for images in train.images.values() for image in images), default=0)
    count = f"{len(train.image_files()):,}, of up to {largest:,} tokens each"
    yield Finding(True, f"Images: {count}. The vision tower is {tower}.")


def first_with_image(examples: Examples, group_size: int) -> list[Example]:
    """A whole group for the opening check, or nothing."""
    if not examples.images:
        return []
    start = min(examples.images) // group_size * group_size
    return [examples[position] for position in range(start, start + group_size)]


@contextmanager
def checking_images(
    spec: TrainSpec, loss: Loss, splits: list[Examples], run: ExitStack, reserved_bytes: int
) -> Iterator[None]:
    """Surrounds the opening check, and leaves the model ready for the steps.

    The check's features are not kept. It computes them on other threads than the steps may, and a resumed
    run would then round differently.
    """
    model, tier = loss.model, spec.tier
    if not confirm_images(model, loss.runtime, spec.model_folder, tier, splits):
        yield
    elif tier.train_vision:
        keep_features(model, None)
        yield
    else:
        # Features that are computed once must not be random.
        for part in vision_tower(model).values():
            run.enter_context(without_dropout(part))
        yield
        keep_features(
            model, run.enter_context(FeatureStore.on_disk(spec.scratch, tier.ranks, reserved_bytes))
        )


def tower_flops(shapes: Model, tier: Tier, examples: Examples, sampler: Sampler) -> float:
    """Of the whole run, counted as the text model's are. Each rank computes a frozen tower's own."""
    if not examples.images:
        return 0
    tokens = sampler.total(examples.image_tokens().tolist())
    if tier.train_vision:
        tokens *= 2 if tier.has_adapter else 3
    else:
        distinct = {image.file: image.tokens for images in examples.images.values() for image in images}
        tokens = min(tokens, tier.ranks * sum(distinct.values()))
    weights = sum(each.numel() for layer in vision_layers(shapes).values() for each in layer.parameters())
    return float(2 * weights * patches_per_token(shapes) * tokens)
