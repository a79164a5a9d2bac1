"""What `tiertune replay` holds a step to: a digest of its examples and, at times, one of the weights."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from tiertune.examples import Example, serialized
from tiertune.files import sha256_json
from tiertune.training.ranks import Ranks, local_shard

# The interval follows from these and never from a clock, so that the record is the same in every run.
# They are those of a slow hash and a fast device.
_HASHED_BYTES_PER_SECOND = 1e9
_FLOPS = {"cpu": 4e12, "cuda": 1e15}
_SHORTEST_STEP_SECONDS = 0.01
_SHARE_OF_THE_RUN = 0.01


def steps_between_digests(parameters: int, trained: int, tokens: float, device: torch.device) -> int:
    """`trained` counts the numbers that one rank hashes, and `tokens` those that it computes in a step."""
    step = max(4 * parameters * tokens / _FLOPS[device.type], _SHORTEST_STEP_SECONDS)
    return math.ceil(4 * trained / _HASHED_BYTES_PER_SECOND / (_SHARE_OF_THE_RUN * step))


def examples_digest(examples: Sequence[Example]) -> str:
    """Of their ids, tokens, labels, weights and scores, in this order."""
    digest = hashlib.sha256()
    for part in serialized(examples).values():
        digest.update(part)
    for example in examples:
        if example.scores is not None:
            digest.update(example.scores.tobytes())
    return digest.hexdigest()


def state_digest(state: object, ranks: Ranks) -> str:
    """Of tensors and plain values, however nested. Unlike a saved file's, it depends on the values alone."""
    digest = hashlib.sha256()
    for part in _parts(state):
        digest.update(part)
    return sha256_json(ranks.gather(digest.hexdigest())) if ranks.sharded else digest.hexdigest()


def _parts(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, Tensor):
        tensor = local_shard(value.detach()).cpu().contiguous()
        yield f"{tensor.dtype}{list(tensor.shape)}".encode()
        yield tensor.view(-1).view(torch.uint8).numpy().data
    elif isinstance(value, Mapping):
        yield from _parts([(key, value[key]) for key in sorted(value, key=repr)])
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _parts(item)
    else:
        yield f"{value!r},".encode()
