"""Images in a model's input: the tower's features take the place of their tokens' embeddings.

The text model then runs as it does on text, so every layout and shortcut applies. `confirm_images` holds
that to the model's own forward.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Examples, Image
from tiertune.modeling.architecture import Model, unwrapped, vision_tower
from tiertune.modeling.device import Runtime
from tiertune.modeling.features import Features, FeatureStore
from tiertune.modeling.prompts.images import image_processor, load_processor

log = logging.getLogger(__name__)

_GRID = "image_grid_thw"


def model_inputs(model: Model, tokens: Sequence[int], images: Sequence[Image]) -> dict[str, Any]:
    """The arguments of the model's forward for one sequence."""
    require_images(model, tokens, images)
    inputs = {"input_ids": torch.tensor([list(tokens)], device=model.device)}
    return with_images(model, inputs, [(0, tokens, images)])


def require_images(model: Model, tokens: Sequence[int], images: Sequence[Image]) -> None:
    """Without them the model would answer all the same, as if the images were blank."""
    if not images and getattr(model.config, "image_token_id", None) in tokens:
        raise ValueError("These tokens stand for an image, and none came with them.")


def with_images(
    model: Model, inputs: dict[str, Any], sequences: Sequence[tuple[int, Any, Sequence[Image]]]
) -> dict[str, Any]:
    """`inputs` with embeddings for `input_ids`, if there is any image.

    Each sequence is its start among the tokens, counted across the rows, its own tokens, and its images.
    """
    model, ids = unwrapped(model), inputs["input_ids"]
    shown = [(start, np.asarray(tokens), images) for start, tokens, images in sequences if images]
    if not shown:
        return inputs
    positions = _plain_positions(inputs) if hasattr(model.base_model, "get_rope_index") else None
    places, rows = [], []
    for start, tokens, images in shown:
        features, is_image = (
            [_features(model, image) for image in images],
            tokens == model.config.image_token_id,
        )
        if (made := sum(len(each["rows"]) for each in features)) != is_image.sum():
            raise UserError(
                f"The model's vision tower makes {made} rows of features where the processor made "
                f"{is_image.sum()} image tokens. They are not of one model."
            )
        places.append(start + np.flatnonzero(is_image))
        rows += [each["rows"] for each in features]
        if positions is not None:
            grids = torch.cat([each[_GRID] for each in features])
            own, _ = model.base_model.get_rope_index(
                torch.from_numpy(tokens)[None].long(),
                mm_token_type_ids=torch.from_numpy(is_image)[None].int(),
                image_grid_thw=grids,
            )
            positions[1:, start : start + len(tokens)] = own[:, 0].to(ids.device) + positions[0, start]
    embedded = model.get_input_embeddings()(ids)
    merged = embedded.flatten(0, 1).index_copy(
        0, torch.from_numpy(np.concatenate(places)).to(ids.device), torch.cat(rows).to(embedded)
    )
    changed = {"inputs_embeds": merged.view_as(embedded)}
    if positions is not None:
        changed["position_ids"] = positions.view(-1, *ids.shape)
    return {name: value for name, value in inputs.items() if name != "input_ids"} | changed


def keep_features(model: Model, store: FeatureStore | None) -> None:
    """Where an image's features wait for its next use. None is for a tower whose weights change."""
    unwrapped(model).image_features = store


@torch.no_grad()
def confirm_images(
    model: Model, runtime: Runtime, model_folder: Path, tier: Tier, splits: Iterable[Examples]
) -> bool:
    """Whether any example has an image. Raises if the model's own forward does more with the first.

    Some models also add features to later layers, or let an image's tokens see each other.
    """
    image = next(filter(None, (split.first_image() for split in splits)), None)
    if image is None:
        return False
    processor = load_processor(model_folder, tier, image.processing)
    model, was_training = unwrapped(model), model.training
    own = processor(text=[f"{processor.image_token}a b c"], images=[[_opened(image)]], return_tensors="pt")
    tokens, shared = own["input_ids"][0].tolist(), {"logits_to_keep": 2, "use_cache": False}
    model.eval()
    keep_features(model, None)
    try:
        with runtime.autocast():
            plain = model(**own.to(runtime.device), **shared).logits.float()
            ours = model(**model_inputs(model, tokens, [image]), **shared).logits.float()
        agrees = bool((ours - plain).norm() <= (1e-2 if runtime.precision == "bf16" else 1e-5) * plain.norm())
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        log.debug("The comparison failed:", exc_info=True)
        agrees = False
    finally:
        model.train(was_training)
        keep_features(model, FeatureStore())
    if not agrees:
        raise UserError(
            f"{tier.model} does more with an image than put its features among the tokens, so tiertune would "
            "compute it wrongly. Choose another model, or leave the rows with images out with `sources`."
        )
    return True


def _features(model: Model, image: Image) -> Features:
    def computed() -> Features:
        """Each image alone, so that its features do not depend on the others in a pass."""
        pixels = image_processor(image.processing)([[_opened(image)]], return_tensors="pt")
        grid = {_GRID: pixels[_GRID]} if _GRID in pixels else {}
        parts = model.base_model.get_image_features(**pixels.to(model.device), return_dict=True).pooler_output
        return {"rows": torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])} | grid

    store: FeatureStore | None = model.__dict__.setdefault("image_features", FeatureStore())
    towers = vision_tower(model).values()
    # An adapter can be switched off between two calls.
    if store is None or any(isinstance(each, BaseTunerLayer) for part in towers for each in part.modules()):
        return computed()
    found = store.get((image.file, image.processing), torch.no_grad()(computed))
    return found | {"rows": found["rows"].to(model.device)}


def _opened(image: Image) -> Any:
    import PIL.Image

    with PIL.Image.open(image.file) as opened:
        return opened.copy()


def _plain_positions(inputs: dict[str, Any]) -> Tensor:
    """As M-RoPE takes them for text: a row for the masks, then time, height and width, all alike."""
    past = inputs.get("past_key_values")
    counted = torch.ones_like(inputs["input_ids"]).cumsum(1) - 1 + (past.get_seq_length() if past else 0)
    positions: Tensor = inputs.get("position_ids", counted)
    return positions.flatten().repeat(4, 1)
