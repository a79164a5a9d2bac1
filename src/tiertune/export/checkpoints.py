"""Reading and writing a model's weight files without holding all of them in memory."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from tiertune.errors import UserError
from tiertune.files import write_json
from tiertune.modeling.weight_files import SAFETENSORS, unpickled, weight_files

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
SHARD_BYTES = 4 * 10**9


class Checkpoint(Mapping[str, torch.Tensor]):
    """The tensors in a model folder, by their stored names. Each is mapped from disk when asked for."""

    def __init__(self, folder: Path) -> None:
        self._files = {name: path for path in weight_files(folder) for name in _names_in(path)}
        if not self._files:
            raise UserError(f"{folder} has neither {SAFETENSORS} nor pytorch_model.bin, whole or in shards.")

    def __getitem__(self, name: str) -> torch.Tensor:
        # Opened anew each time: pages of a mapping that stayed open would pile up as resident memory.
        path = self._files[name]
        if path.suffix == ".bin":
            tensor: torch.Tensor = unpickled(path)[name]
        else:
            with safe_open(path, "pt") as file:
                tensor = file.get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def write_checkpoint(
    folder: Path, tensors: Iterable[tuple[str, torch.Tensor]], shard_bytes: int = SHARD_BYTES
) -> None:
    """Write safetensors as transformers lays them out, holding one shard at a time."""
    shards: list[list[str]] = []
    held: dict[str, torch.Tensor] = {}
    total = 0

    def flush() -> None:
        save_file(held, folder / f"{len(shards)}.shard", metadata={"format": "pt"})
        shards.append(sorted(held))
        held.clear()

    for name, tensor in tensors:
        if held and tensor.nbytes + sum(other.nbytes for other in held.values()) > shard_bytes:
            flush()
        # Tied tensors share memory, which safetensors refuses.
        held[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        total += tensor.nbytes
    flush()

    if len(shards) == 1:
        (folder / "0.shard").rename(folder / SAFETENSORS)
        return
    weight_map: dict[str, str] = {}
    for number, names in enumerate(shards):
        file = f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        (folder / f"{number}.shard").rename(folder / file)
        weight_map |= dict.fromkeys(names, file)
    write_json(
        folder / f"{SAFETENSORS}.index.json", {"metadata": {"total_size": total}, "weight_map": weight_map}
    )


def _names_in(path: Path) -> list[str]:
    if path.suffix == ".bin":
        return sorted(unpickled(path))
    with safe_open(path, "pt") as file:
        return sorted(file.keys())
