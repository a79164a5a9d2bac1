"""How examples are grouped and laid out for one pass through a model.

All of it is worked out on the host, so that a pass never waits for the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tiertune.examples import IGNORED, Example


@dataclass(frozen=True)
class Boundaries:
    """Where the examples of a packed row start and end."""

    lengths: list[int]
    positions: Tensor
    """Each token's position in its own example."""
    offsets: Tensor
    """Each example's start, and the end of the last."""
    offsets_on_host: Tensor

    @classmethod
    def of(cls, lengths: list[int], device: torch.device) -> Self:
        positions = np.concatenate([np.arange(length) for length in lengths])
        offsets = np.cumsum([0, *lengths], dtype=np.int32)
        return cls(lengths, _on(device, positions), _on(device, offsets), torch.from_numpy(offsets))


@dataclass(frozen=True)
class Batch:
    """The model's arguments, and the outputs that are trained, with each one's target and weight."""

    inputs: dict[str, Any]
    spans: list[slice]
    """Each example's place among the input tokens, counted across the rows."""
    outputs: int
    trained: Tensor
    """Places among the outputs, counted across the rows."""
    counts: list[int]
    """How many of those each example has."""
    targets: Tensor
    weights: Tensor
    scores: Tensor | None


def under_budget(lengths: Sequence[int], token_budget: int, *, packed: bool) -> list[list[int]]:
    """Group positions, longest first. Padding counts against the budget; one example always fits."""
    groups: list[list[int]] = []
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        # A packed example may fill any gap. A padded one joins only those nearest to it in length.
        for group in groups if packed else groups[-1:]:
            sizes = [lengths[member] for member in (*group, position)]
            cost = sum(sizes) if packed else sizes[0] * len(sizes)
            if cost <= token_budget and cost <= 1.15 * sum(sizes):
                group.append(position)
                break
        else:
            groups.append([position])
    return groups


def padded(examples: Sequence[Example], pad_token_id: int, device: torch.device, task: str) -> Batch:
    def rows(arrays: Sequence[NDArray[Any]], fill: int) -> NDArray[Any]:
        width = max(map(len, arrays))
        return np.stack([np.pad(array, (0, width - len(array)), constant_values=fill) for array in arrays])

    tokens = rows([example.input_ids for example in examples], pad_token_id)
    labels = rows([example.labels for example in examples], IGNORED)
    inputs = {
        "input_ids": _on(device, tokens).long(),
        "attention_mask": _on(device, rows([np.ones_like(each.input_ids) for each in examples], 0)).long(),
    }
    if task == "seq2seq":
        inputs["labels"] = _on(device, labels).long()
    starts = range(0, tokens.size, tokens.shape[1])
    return _batch(examples, inputs, starts, labels.ravel(), device, causal=task == "chat")


def packed(examples: Sequence[Example], device: torch.device) -> Batch:
    """One row. Our layers read `boundaries`, and other libraries' kernels the two arguments after it."""
    lengths = [len(example.input_ids) for example in examples]
    boundaries = Boundaries.of(lengths, device)
    inputs = {
        "input_ids": _on(device, np.concatenate([example.input_ids for example in examples]))[None].long(),
        "position_ids": boundaries.positions[None],
        "boundaries": boundaries,
        "seq_idx": _on(device, np.repeat(np.arange(len(lengths), dtype=np.int32), lengths))[None],
        "cu_seq_lens_q": boundaries.offsets,
    }
    labels = np.concatenate([example.labels for example in examples])
    return _batch(examples, inputs, boundaries.offsets_on_host.tolist(), labels, device, causal=True)


def _batch(
    examples: Sequence[Example],
    inputs: dict[str, Any],
    starts: Sequence[int],
    labels: NDArray[np.int32],
    device: torch.device,
    *,
    causal: bool,
) -> Batch:
    """A causal model predicts each token from the place before it. No example's first token is trained."""
    trained = np.flatnonzero(labels != IGNORED)
    weights = np.concatenate([example.weights[example.labels != IGNORED] for example in examples])
    scores = [example.scores for example in examples if example.scores is not None]
    return Batch(
        inputs | {"use_cache": False} if causal else inputs,
        [slice(start, start + len(each.input_ids)) for start, each in zip(starts, examples, strict=False)],
        len(labels),
        _on(device, trained - 1 if causal else trained),
        [example.trained_tokens for example in examples],
        _on(device, labels[trained]).long(),
        _on(device, weights),
        _on(device, np.concatenate(scores)) if scores else None,
    )


def _on(device: torch.device, array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)
