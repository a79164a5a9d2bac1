"""The tokens that stand for an image, made by the model's own processor.

Its image processor is always the one that works with Pillow. torchvision's resizes a little differently, so
the pixels would depend on what is installed.
"""

import inspect
import json
import math
import shutil
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Image
from tiertune.files import Json, write_json
from tiertune.modeling.config_files import read_config
from tiertune.modeling.prompts.text import Ids, Unencodable
from tiertune.modeling.prompts.tokenizer import load_tokenizer

_OF_IMAGES, _OF_ALL = "preprocessor_config.json", "processor_config.json"
PROCESSOR_FILES = (_OF_IMAGES, _OF_ALL, "video_preprocessor_config.json")


class ImageTokens:
    """`model_folder` holds the processor, which is loaded at the first image, and `image_folder` those."""

    def __init__(self, model_folder: Path, tier: Tier, image_folder: Path) -> None:
        self._model_folder, self._tier, self._image_folder = model_folder, tier, image_folder
        self._by_size: dict[tuple[int, int], Ids] = {}

    @cached_property
    def processing(self) -> str:
        return read_processing(self._model_folder, self._tier)

    @cached_property
    def processor(self) -> Any:
        return load_processor(self._model_folder, self._tier, self.processing)

    @property
    def token(self) -> str:
        """What a template writes for an image. The processor repeats it, once for each row of features."""
        return str(self.processor.image_token)

    @property
    def token_id(self) -> int:
        return int(self.processor.tokenizer.convert_tokens_to_ids(self.token))

    def expand(self, ids: Ids, names: Sequence[str | Path]) -> tuple[Ids, Ids, tuple[Image, ...]]:
        """The ids with each image's tokens in place, how many each id became, and the images in them.

        An early answer of a conversation follows only the first of its images.
        """
        places = np.flatnonzero(ids == self.token_id).tolist()
        frame = {getattr(self.processor, f"vision_{side}_token_id", None) for side in ("start", "end")}
        repeats, tokens, images = np.ones_like(ids), np.split(ids, range(1, len(ids))), []
        for at, name in zip(places, names[: len(places)], strict=True):
            tokens[at] = self._ids(file := self._image_folder / name)
            start, repeats[at] = int(repeats[:at].sum()), len(tokens[at])
            before, after = (int(bool(frame & {*ids[near : near + 1].tolist()})) for near in (at - 1, at + 1))
            images.append(Image(file, self.processing, start - before, start + len(tokens[at]) + after))
        return np.concatenate(tokens), repeats, tuple(images)

    def save(self, folder: Path) -> None:
        """With the tier's limit written in, so that a server scales images as training did."""
        for name in PROCESSOR_FILES:
            if (self._model_folder / name).is_file():
                shutil.copyfile(self._model_folder / name, folder / name)
        settings, named = json.loads(self.processing), {"processor_class": type(self.processor).__name__}
        write_json(folder / _OF_IMAGES, settings | named)
        if "image_processor" in (whole := read_config(folder / _OF_ALL)):
            write_json(folder / _OF_ALL, whole | named | {"image_processor": settings})

    def _ids(self, file: Path) -> Ids:
        """They follow from the image's size, so its pixels need not be decoded."""
        import PIL.Image

        with PIL.Image.open(file) as image:
            size = image.size
        if size not in self._by_size:
            blank = PIL.Image.new("RGB", size)
            try:
                made = self.processor(text=[self.token], images=[[blank]], add_special_tokens=False)
            except ValueError as error:
                shape = " x ".join(map(str, size))
                raise Unencodable(f"the model's processor refuses an image of {shape} ({error})") from None
            self._by_size[size] = np.array(made["input_ids"][0], np.int32)
        return self._by_size[size]


def has_processor(folder: Path) -> bool:
    return bool(_settings(folder).get("image_processor_type"))


def read_processing(folder: Path, tier: Tier) -> str:
    """The settings of the model's image processor under the tier's limit, as JSON."""
    if not has_processor(folder):
        raise UserError(
            f"{tier.model} has a vision tower, and no image processor to feed it. Put its {_OF_IMAGES} in "
            f"{folder}, or leave the rows with images out with this tier's `sources`."
        )
    settings = {name: value for name, value in _settings(folder).items() if name != "processor_class"}
    if limit := tier.max_image_pixels:
        size = _size_within(limit, image_processor(json.dumps(settings)), tier)
        settings = {name: settings[name] for name in settings.keys() - {"min_pixels", "max_pixels"}}
        settings |= {"size": size, "do_resize": True}
    return json.dumps(settings, sort_keys=True)


@cache
def image_processor(processing: str) -> Any:
    import transformers

    settings = json.loads(processing)
    name = settings["image_processor_type"].removesuffix("Fast").removesuffix("Pil")
    # By its module: transformers withholds Idefics3's for want of torchvision, which only its comments name.
    if (module := transformers._class_to_module.get(f"{name}Pil")) is None:
        raise UserError(f"transformers has no {name} that works without torchvision. Choose another model.")
    return getattr(import_module(f"transformers.{module}"), f"{name}Pil").from_dict(settings)


def load_processor(folder: Path, tier: Tier, processing: str) -> Any:
    """Without its part for video, which cannot be made without torchvision."""
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    stated = read_config(folder / _OF_IMAGES) | read_config(folder / _OF_ALL)
    usual = PROCESSOR_MAPPING_NAMES.get(read_config(folder / "config.json").get("model_type", ""))
    kind = getattr(transformers, stated.get("processor_class") or usual or "", None)
    parts = {"image_processor": image_processor(processing), "tokenizer": load_tokenizer(folder, tier)}
    if kind is None or {*kind.get_attributes()} - {"video_processor"} != parts.keys():
        raise UserError(
            f"The processor of {tier.model} is not one for text and images that tiertune can use."
        )
    accepted = inspect.signature(kind.__init__).parameters
    arguments = {
        name: value for name, value in (stated | {"video_processor": None}).items() if name in accepted
    }
    processor = type(kind.__name__, (kind,), {"get_attributes": staticmethod(lambda: list(parts))})(
        **arguments | parts
    )
    if not getattr(processor, "image_token", None):
        raise UserError(f"{tier.model} has no token that stands for an image, so it cannot be given any.")
    return processor


def _size_within(pixels: int, processor: Any, tier: Tier) -> Json:
    """Both kinds call their limit `longest_edge`. To one it is a length, to the other an area."""
    size = processor.size
    if size.longest_edge and (tile := getattr(processor, "max_image_size", None)):
        edge = math.isqrt(pixels)
        return {"longest_edge": min(size.longest_edge, edge - edge % tile["longest_edge"] or edge)}
    if size.longest_edge and hasattr(processor, "merge_size"):
        # A smaller image is enlarged to the least area and then rounded up, which must not pass the limit.
        least = max(1, min(size.shortest_edge, pixels // 4))
        return {"shortest_edge": least, "longest_edge": min(size.longest_edge, pixels)}
    raise UserError(f"The processor of {tier.model} takes no limit on pixels. Remove `max_image_pixels`.")


def _settings(folder: Path) -> Json:
    return read_config(folder / _OF_ALL).get("image_processor") or read_config(folder / _OF_IMAGES)
