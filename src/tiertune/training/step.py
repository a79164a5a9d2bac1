"""The seam: the examples of a step go in, and its loss and gradients come out.

The loss is summed over the step and divided once, by the objective's denominator. Everything else here
changes only how that is computed, and no pass holds a part of a group, such as half of a preference pair.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor

from tiertune.errors import UserError
from tiertune.examples import Example
from tiertune.modeling.architecture import Model
from tiertune.modeling.batches import under_budget
from tiertune.modeling.losses import Loss, scores_of
from tiertune.modeling.workers import in_order
from tiertune.training.cpu.prefix import Prefix
from tiertune.training.ranks import Ranks

log = logging.getLogger(__name__)

Metrics = dict[str, float]


@dataclass
class Stepper:
    """`workers` computes each example alone on a CPU thread, and with `shares_prefix` their common start
    once. Otherwise examples are batched: by `token_budget` if there is one, else `batch_size` at a time in
    the order given. One that `checks` takes its shortcuts even where they save nothing.
    """

    loss: Loss
    batch_size: int = 1
    token_budget: int | None = None
    workers: int | None = None
    shares_prefix: bool = False
    ranks: Ranks = field(default_factory=Ranks)
    checks: bool = False

    def gradients(self, examples: Sequence[Example]) -> Metrics:
        """Leave the gradient of the mean loss in each trained parameter's `grad`."""
        self.loss.model.train()
        parameters = [parameter for parameter in self.loss.model.parameters() if parameter.requires_grad]
        # FSDP averages over the ranks what must be summed.
        scale = (self.ranks.count if self.ranks.sharded else 1) / self.loss.criterion.denominator(examples)
        if self.workers:
            sums = self._on_workers(self._passes(examples), parameters, scale, self.workers)
        else:
            sums = self._in_batches(examples, scale)
        self.ranks.sum_gradients(parameters)
        return self._means(sums, examples)

    def score(self, examples: Sequence[Example]) -> Metrics:
        self.loss.model.eval()

        @torch.no_grad()
        def scored(batch: list[Example]) -> list[Metrics]:
            return self._sums(batch, *self.loss.per_token(batch or examples[:1]))

        passes = self._passes(examples)
        found = in_order(scored, passes, self.workers) if self.workers else map(scored, passes)
        return self._means(list(chain.from_iterable(found)), examples)

    def _on_workers(
        self, groups: list[list[Example]], parameters: list[Tensor], scale: float, workers: int
    ) -> list[Metrics]:
        mine = list(chain.from_iterable(groups))
        prefix = Prefix.of(self.loss, mine, always=self.checks) if self.shares_prefix else Prefix(self.loss)
        inputs = [*parameters, *prefix.inputs]

        def differentiate(group: list[Example]) -> tuple[Sequence[Tensor], list[Metrics]]:
            total, *found = prefix.loss_of(group)
            return torch.autograd.grad(total * scale, inputs, materialize_grads=True), self._sums(
                group, *found
            )

        # Added in a fixed order, so the bytes are the same for any number of workers.
        sums, metrics = [torch.zeros_like(each) for each in inputs], []
        for gradients, part in in_order(differentiate, groups, workers):
            torch._foreach_add_(sums, list(gradients))
            metrics += part
        sums, to_prefix = sums[: len(parameters)], sums[len(parameters) :]
        if to_prefix:
            torch._foreach_add_(sums, list(prefix.gradients(parameters, to_prefix)))
        for parameter, gradient in zip(parameters, sums, strict=True):
            parameter.grad = gradient
        return metrics

    def _in_batches(self, examples: Sequence[Example], scale: float) -> list[Metrics]:
        filler = self.loss.criterion.groups(examples)[0]
        while True:
            passes = self._passes(examples)
            self.loss.model.zero_grad()
            try:
                found = [self._backward(batch or filler, scale if batch else 0.0) for batch in passes]
                # Read only now, so that the device never waits for the host between two passes.
                return [
                    sums
                    for batch, each in zip(passes, found, strict=True)
                    for sums in self._sums(batch, *each)
                ]
            except torch.OutOfMemoryError:
                pass  # Its traceback holds the failed pass's tensors until this block is left.
            self._use_less_memory(passes)

    def _backward(self, batch: Sequence[Example], scale: float) -> tuple[Tensor, Tensor]:
        total, losses, correct = self.loss(batch)
        (total * scale).backward()  # type: ignore[no-untyped-call]
        return losses, correct

    def _passes(self, examples: Sequence[Example]) -> list[list[Example]]:
        """This rank's. An empty one counts for nothing: sharded ranks must make their passes together."""
        groups: Sequence[Sequence[Example]] = self.loss.criterion.groups(examples)
        if self.workers or self.token_budget:
            groups = self.ranks.share(sorted(groups, key=lambda group: -self._tokens(group)))
            sizes = list(map(self._tokens, groups))
            places = under_budget(sizes, self.token_budget or 0, packed=self.loss.packed)
            if self.checks and self.token_budget and groups:
                places = [list(range(len(groups)))]
        else:
            groups, size = self.ranks.share(groups), self.batch_size
            places = [list(range(len(groups)))[at : at + size] for at in range(0, len(groups), size)]
        passes = [[example for place in shared for example in groups[place]] for shared in places]
        count = max(self.ranks.gather(len(passes))) if self.ranks.sharded else len(passes)
        return passes + [[] for _ in range(count - len(passes))]

    def _tokens(self, group: Sequence[Example]) -> int:
        lengths = [len(example.input_ids) for example in group]
        return sum(lengths) if self.loss.packed else max(lengths) * len(lengths)

    def _sums(self, batch: list[Example], losses: Tensor, correct: Tensor) -> list[Metrics]:
        criterion, scores = self.loss.criterion, iter(scores_of(batch, losses, correct) if batch else ())
        return [criterion.metrics(group, [next(scores) for _ in group]) for group in criterion.groups(batch)]

    def _means(self, mine: list[Metrics], examples: Sequence[Example]) -> Metrics:
        sums, count = list(chain(*self.ranks.gather_shares(mine))), self.loss.criterion.denominator(examples)
        return {name: sum(each[name] for each in sums) / count for name in sums[0]}

    def _use_less_memory(self, passes: list[list[Example]]) -> None:
        model = self.loss.model
        shared = [batch for batch in passes if len(batch) > self.loss.criterion.group_size]
        # Ranks that make their passes together cannot start again alone.
        together = self.ranks.sharded or self.ranks.sequence_group
        if together or self.checks or (not shared and model.is_gradient_checkpointing):
            raise UserError(
                "The device ran out of memory. Lower `max_seq_length`, set `gradient_checkpointing: true`, "
                "or use more GPUs, with `sequence_parallel` and `batching: per_example` for long examples. "
                "The same command resumes from the last checkpoint."
            )
        if shared:
            self.token_budget = max(sum(len(example.input_ids) for example in batch) for batch in shared) // 2
            log.warning("Out of memory: the same step again, at most %d tokens at a time.", self.token_budget)
        else:
            enable_checkpointing(model)
            log.warning("Out of memory: the same step again, with gradient checkpointing.")
        torch.cuda.empty_cache()
        # Dropout must not depend on how far the failed attempt got, or the step could not be replayed.
        torch.manual_seed(torch.initial_seed())


def enable_checkpointing(model: Model) -> None:
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
