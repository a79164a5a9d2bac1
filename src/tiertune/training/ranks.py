"""The processes that train together. With one, every method here does nothing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tiertune.modeling.architecture import Model, text_layers
from tiertune.modeling.device import Runtime
from tiertune.modeling.sequence_parallel import SequenceGroup

Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    sharded: bool = False
    sequence_group: SequenceGroup | None = None
    """This rank and its neighbours, where they take the same examples and split each."""

    @classmethod
    def join(cls, runtime: Runtime, count: int, *, sharded: bool, sequence_parallel: int = 1) -> Self:
        if count == 1:
            return cls()
        if runtime.on_gpu:
            torch.cuda.set_device(runtime.device)
        dist.init_process_group("nccl" if runtime.on_gpu else "gloo")
        rank = int(os.environ["RANK"])
        if sequence_parallel == 1:
            return cls(rank, count, sharded)
        neighbours, _ = dist.new_subgroups(sequence_parallel)  # type: ignore[no-untyped-call]
        return cls(
            rank, count, sharded, SequenceGroup(rank % sequence_parallel, sequence_parallel, neighbours)
        )

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank // self._sharing :: self.count // self._sharing]

    def gather_shares(self, item: Item) -> list[Item]:
        """What came of each `share`, once."""
        return self.gather(item)[:: self._sharing]

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item, on every rank. No rank goes on before all have come here."""
        items = [item] * self.count
        if self.count > 1:
            dist.all_gather_object(items, item)
        return items

    def wait(self) -> None:
        self.gather(None)

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Once a step and as a sum, so that ranks may hold different numbers of examples and passes."""
        if self.count == 1 or self.sharded:
            return
        pending = []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            pending.append(dist.all_reduce(parameter.grad, async_op=True))
        for work in pending:
            work.wait()

    def shard(self, model: Model, runtime: Runtime) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(runtime.device.type, (self.count,))
        for module in (*text_layers(model).values(), model):
            fully_shard(module, mesh=mesh, reshard_after_forward=True)

    def whole_state(self, model: Model) -> dict[str, Any] | None:
        """A sharded model's weights, brought together on the first rank."""
        if not self.sharded:
            return None
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

        return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))

    def leave(self) -> None:
        if self.count > 1:
            self.wait()
            dist.destroy_process_group()

    @property
    def _sharing(self) -> int:
        return self.sequence_group.size if self.sequence_group else 1


def local_shard(tensor: Tensor) -> Tensor:
    """This rank's part of a tensor that FSDP has split."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
