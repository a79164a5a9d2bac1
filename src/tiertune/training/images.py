"""What a run whose examples have images does beyond one on text."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tiertune.config import Tier
from tiertune.examples import Example, Examples
from tiertune.findings import Finding
from tiertune.modeling.architecture import Model, vision_tower
from tiertune.modeling.features import FeatureStore
from tiertune.modeling.losses import Loss
from tiertune.modeling.prompts.images import load_processor
from tiertune.modeling.vision import confirm_vision, keep_features
from tiertune.training.dropout import without_dropout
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
    yield Finding(True, f"Images: {len(train.image_files()):,}. The vision tower is {tower}.")


def first_with_image(examples: Examples, group_size: int) -> list[Example]:
    """A whole group for the opening check, or nothing."""
    if not examples.images:
        return []
    start = min(examples.images) // group_size * group_size
    return [examples[position] for position in range(start, start + group_size)]


@contextmanager
def checking_images(spec: TrainSpec, loss: Loss, splits: list[Examples], run: ExitStack) -> Iterator[None]:
    """Surrounds the opening check, and leaves the model ready for the steps.

    The check's features are not kept. It computes them on other threads than the steps may, and a resumed
    run would then round differently.
    """
    image = next(filter(None, (split.first_image() for split in splits)), None)
    if image is None:
        yield
        return
    model, tier = loss.model, spec.tier
    _without_tower_dropout(model, run)
    keep_features(model, None if tier.train_vision else FeatureStore())
    processor = load_processor(spec.model_folder, tier, image.processing)
    confirm_vision(model, processor, image, loss.runtime, tier.model)
    yield
    if not tier.train_vision:
        keep_features(model, run.enter_context(FeatureStore.on_disk(spec.scratch, tier.ranks)))


def _without_tower_dropout(model: Model, run: ExitStack) -> None:
    """Features that are computed once must not be random."""
    for part in vision_tower(model).values():
        run.enter_context(without_dropout(part, keep_adapters=True))
