"""The loss of a batch of examples, by any criterion: always a sum, which the caller divides once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache

from tiertune.examples import IGNORED, Encoding, Example
from tiertune.modeling import batches
from tiertune.modeling.architecture import Model, text_model, unwrapped
from tiertune.modeling.batches import Batch
from tiertune.modeling.criterion import Criterion, Score
from tiertune.modeling.device import Runtime
from tiertune.modeling.head import head_losses
from tiertune.modeling.routing import RouterLoss
from tiertune.modeling.sequence_parallel import SequenceGroup
from tiertune.modeling.vision import with_images
from tiertune.modeling.workers import in_order, safe_workers

_SCORING_TOKEN_BUDGET = 8192


@dataclass(frozen=True)
class Loss:
    """With both shortcuts off this is the plain computation: padded rows and the model's own logits."""

    model: Model
    encoding: Encoding
    runtime: Runtime
    criterion: Criterion = field(default_factory=Criterion)
    fused_head: bool = False
    packed: bool = False
    sequence_group: SequenceGroup | None = None
    """The ranks that share each packed row. All of them must make the same calls."""

    def __call__(
        self, examples: Sequence[Example], past: Cache | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The sum to differentiate, then each trained token's loss and whether it was the top choice.

        `past` comes before the examples.
        """
        batch, losses, correct, router_logits = self._forward(examples, past)
        total = self.criterion.total(losses, batch)
        if self.router_loss and router_logits:
            share = self.criterion.denominator(examples) / sum(batch.counts)
            for count, span in zip(batch.counts, batch.spans, strict=True):
                total = total + share * count * self.router_loss(router_logits, span)
        return total, losses.detach(), correct

    def per_token(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        _, losses, correct, _ = self._forward(examples, None)
        return losses.detach(), correct

    def _forward(self, examples: Sequence[Example], past: Cache | None) -> tuple[Batch, Tensor, Tensor, Any]:
        model, device, task = unwrapped(self.model), self.runtime.device, self.encoding.task
        if self.packed:
            batch = batches.packed(examples, device)
        else:
            batch = batches.padded(examples, self.encoding.pad_token_id, device, task)
        inputs, router = dict(batch.inputs), self.router_loss if model.training else None
        if past is not None:
            inputs |= {"past_key_values": past, "use_cache": True, "attention_mask": None}
        if task == "seq2seq":
            decoder_ids = model.prepare_decoder_input_ids_from_labels(labels=inputs.pop("labels"))
            inputs |= {"decoder_input_ids": decoder_ids, "use_cache": False}
        with self.runtime.autocast():
            placed = zip(batch.spans, examples, strict=True)
            inputs = with_images(
                model, inputs, [(at.start, each.input_ids, each.images) for at, each in placed]
            )
            whole = batch
            if self.sequence_group:
                batch = self.sequence_group.part(replace(whole, inputs=inputs))
                inputs = batch.inputs
            if router:
                inputs["output_router_logits"] = True
            if self.fused_head:
                # No token looks ahead to its padding, and without a mask attention takes its fastest kernel.
                inputs.pop("attention_mask", None)
                outputs = text_model(model)[1](**inputs)
                hidden = outputs[0].flatten(0, 1).index_select(0, batch.trained)
                losses, correct = head_losses(model.get_output_embeddings(), hidden, batch, self.criterion)
            else:
                outputs = model(**inputs)
                logits = outputs.logits.reshape(batch.outputs, -1).index_select(0, batch.trained).float()
                losses, correct = self.criterion.token_losses(logits, batch.targets, batch.scores)
        routed = outputs.router_logits if router else None
        if self.sequence_group:
            losses, correct, routed = self.sequence_group.whole(whole, losses, correct, routed)
        return whole, losses, correct, routed

    @property
    def cross_entropy(self) -> "Loss":
        """For a probe, whose examples no teacher has scored."""
        return replace(self, criterion=Criterion())

    @cached_property
    def router_loss(self) -> RouterLoss | None:
        return RouterLoss.of(self.model) if self.encoding.task == "chat" else None

    def with_fused_head(self) -> "Loss":
        """Take that shortcut if it gives this model's own losses. One that caps or scales logits does not."""
        head = unwrapped(self.model).get_output_embeddings()
        # PEFT wraps a head whose rows for some tokens are trained, and its `weight` then holds those.
        head = getattr(head, "original_module", head)
        if self.encoding.task != "chat" or type(head) is not nn.Linear or head.bias is not None:
            return self
        fused = replace(self, fused_head=True)
        return fused if self.agree(fused.probe(1, 2), self.probe(1, 2)) else self

    @torch.no_grad()
    def is_random(self) -> bool:
        """Whether a training pass draws random numbers on the CPU, as dropout does."""
        example = probe_example(1)
        if self.encoding.task == "classification":
            example = replace(example, labels=np.zeros(1, np.int32), weights=np.ones(1, np.float32))
        before = torch.get_rng_state()
        self.model.train()
        self.cross_entropy.per_token([example])
        return not torch.equal(before, torch.get_rng_state())

    @torch.no_grad()
    def probe(self, *seeds: int) -> Tensor:
        """The token losses of a random example for each seed."""
        was_training = self.model.training
        self.model.eval()
        try:
            return self.cross_entropy.per_token([probe_example(seed) for seed in seeds])[0]
        finally:
            self.model.train(was_training)

    def agree(self, ours: Tensor, plain: Tensor) -> bool:
        tolerance = 1e-2 if self.runtime.precision == "bf16" else 1e-5
        return bool((ours - plain).norm() <= tolerance * plain.norm())


def scores_of(examples: Sequence[Example], losses: Tensor, correct: Tensor) -> list[Score]:
    """From what `Loss.per_token` gave. This waits for the device."""
    counts = [example.trained_tokens for example in examples]
    parts = zip(torch.split(losses.cpu().double(), counts), torch.split(correct.cpu(), counts), strict=True)
    return [Score(float(loss.sum()), len(loss), int(right.sum())) for loss, right in parts]


def score(model: Model, examples: Sequence[Example], runtime: Runtime, encoding: Encoding) -> list[Score]:
    """Each example's cross-entropy, in the order given, as the model is now."""
    found = each_example(Loss(model.eval(), encoding, runtime).with_fused_head(), examples)
    return [scores_of([example], *part)[0] for example, part in zip(examples, found, strict=True)]


def each_example(
    loss: Loss, examples: Sequence[Example], cpu_token_budget: int = 0
) -> list[tuple[Tensor, Tensor]]:
    """What `Loss.per_token` gives for each, in the order given, on the host and without gradients."""

    @torch.no_grad()
    def scored(positions: list[int]) -> dict[int, tuple[Tensor, Tensor]]:
        batch = [examples[position] for position in positions]
        counts = [example.trained_tokens for example in batch]
        losses, correct = (torch.split(each.cpu(), counts) for each in loss.per_token(batch))
        return dict(zip(positions, zip(losses, correct, strict=True), strict=True))

    lengths, runtime = [len(example.input_ids) for example in examples], loss.runtime
    passes = batches.under_budget(
        lengths, _SCORING_TOKEN_BUDGET if runtime.on_gpu else cpu_token_budget, packed=False
    )
    workers = safe_workers(loss.model, max(lengths, default=0), runtime.threads)
    results = map(scored, passes) if runtime.on_gpu else in_order(scored, passes, workers)
    found = {position: part for result in results for position, part in result.items()}
    return [found[position] for position in range(len(lengths))]


def probe_example(seed: int, length: int = 12, untrained: int = 1) -> Example:
    tokens = np.random.default_rng(seed).integers(10, 100, length, dtype=np.int32)
    labels = np.where(np.arange(length) < untrained, np.int32(IGNORED), tokens)
    return Example("probe", tokens, labels, (labels != IGNORED).astype(np.float32))
