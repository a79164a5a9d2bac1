"""The files that hold a model's weights."""

from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from tiertune.files import read_json

SAFETENSORS = "model.safetensors"


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load, where a folder holds the weights in several forms."""
    for name in (SAFETENSORS, "pytorch_model.bin"):
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            return [folder / file for file in sorted(set(read_json(index)["weight_map"].values()))]
    return []


def unpickled(path: Path) -> dict[str, Any]:
    import torch

    # Files from before PyTorch 1.6 are not zip archives, and cannot be mapped.
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path)))
