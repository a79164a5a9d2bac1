"""The loss of a batch of examples, for every task: always a sum, which the caller divides once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache

from tiertune.examples import IGNORED, Encoding, Example
from tiertune.modeling import batches
from tiertune.modeling.architecture import Model, text_model, unwrapped
from tiertune.modeling.device import Runtime
from tiertune.modeling.head import head_loss
from tiertune.modeling.routing import RouterLoss
from tiertune.modeling.workers import in_order, safe_workers

_SCORING_TOKEN_BUDGET = 8192


@dataclass(frozen=True)
class Score:
    """Unweighted sums over trained tokens."""

    loss_sum: float = 0.0
    trained_tokens: int = 0
    correct_tokens: int = 0

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.loss_sum + other.loss_sum,
            self.trained_tokens + other.trained_tokens,
            self.correct_tokens + other.correct_tokens,
        )


@dataclass(frozen=True)
class Loss:
    """With both shortcuts off this is the plain computation: padded rows and the model's own logits."""

    model: Model
    encoding: Encoding
    runtime: Runtime
    fused_head: bool = False
    packed: bool = False

    def __call__(self, examples: Sequence[Example], past: Cache | None = None) -> tuple[Tensor, list[Score]]:
        """The weighted sum to differentiate, and each example's score. `past` comes before the examples."""
        total, losses, correct = self.per_token(examples, past)
        return total, scores_of(examples, losses, correct)

    def per_token(
        self, examples: Sequence[Example], past: Cache | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The weighted sum, then each trained token's loss and whether it was the top choice."""
        model, device, task = unwrapped(self.model), self.runtime.device, self.encoding.task
        if self.packed:
            batch = batches.packed(examples, device)
        else:
            batch = batches.padded(examples, self.encoding.pad_token_id, device, task)
        inputs, router = dict(batch.inputs), self.router_loss if model.training else None
        if past is not None:
            inputs |= {"past_key_values": past, "use_cache": True, "attention_mask": None}
        if router:
            inputs["output_router_logits"] = True
        if task == "seq2seq":
            decoder_ids = model.prepare_decoder_input_ids_from_labels(labels=inputs.pop("labels"))
            inputs |= {"decoder_input_ids": decoder_ids, "use_cache": False}
        with self.runtime.autocast():
            if self.fused_head:
                # No token looks ahead to its padding, and without a mask attention takes its fastest kernel.
                inputs.pop("attention_mask", None)
                outputs = text_model(model)[1](**inputs)
                hidden = outputs[0].flatten(0, 1).index_select(0, batch.trained)
                total, losses, correct = head_loss(
                    model.get_output_embeddings(), hidden, batch.targets, batch.weights
                )
            else:
                outputs = model(**inputs)
                logits = outputs.logits.flatten(0, -2).index_select(0, batch.trained).float()
                losses = nn.functional.cross_entropy(logits, batch.targets, reduction="none")
                total, correct = (losses * batch.weights).sum(), logits.argmax(1) == batch.targets
        if router and outputs.router_logits:
            for example, span in zip(examples, batch.spans, strict=True):
                total = total + example.trained_tokens * router(outputs.router_logits, span)
        return total, losses.detach(), correct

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
        self.per_token([example])
        return not torch.equal(before, torch.get_rng_state())

    @torch.no_grad()
    def probe(self, *seeds: int) -> Tensor:
        """The token losses of a random example for each seed."""
        was_training = self.model.training
        self.model.eval()
        try:
            return self.per_token([probe_example(seed) for seed in seeds])[1]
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
    """Each example's score, in the order given, as the model is now and without gradients."""
    loss = Loss(model.eval(), encoding, runtime).with_fused_head()

    @torch.no_grad()
    def scored(group: list[int]) -> list[tuple[int, Score]]:
        return list(zip(group, loss([examples[position] for position in group])[1], strict=True))

    lengths = [len(example.input_ids) for example in examples]
    if runtime.on_gpu:
        results = map(scored, batches.under_budget(lengths, _SCORING_TOKEN_BUDGET, packed=False))
        found = dict(pair for result in results for pair in result)
    else:
        singles = batches.under_budget(lengths, 0, packed=False)
        workers = safe_workers(model, max(lengths, default=0), runtime.threads)
        found = dict(pair for result in in_order(scored, singles, workers) for pair in result)
    return [found[position] for position in range(len(lengths))]


def probe_example(seed: int, length: int = 12, untrained: int = 1) -> Example:
    tokens = np.random.default_rng(seed).integers(10, 100, length, dtype=np.int32)
    labels = np.where(np.arange(length) < untrained, np.int32(IGNORED), tokens)
    return Example("probe", tokens, labels, (labels != IGNORED).astype(np.float32))
