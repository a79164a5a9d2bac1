"""The seam: the examples of a step go in, and its loss and gradients come out.

The loss is summed over the step's trained tokens and divided once by their count. Everything else here
changes only how that is computed.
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
from tiertune.modeling.losses import Loss, Score, scores_of
from tiertune.modeling.workers import in_order
from tiertune.training.cpu.prefix import Prefix
from tiertune.training.ranks import Ranks

log = logging.getLogger(__name__)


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

    def gradients(self, examples: Sequence[Example]) -> Score:
        """Leave the gradient of the mean loss in each trained parameter's `grad`."""
        self.loss.model.train()
        parameters = [parameter for parameter in self.loss.model.parameters() if parameter.requires_grad]
        # FSDP averages over the ranks what must be summed.
        scale = (self.ranks.count if self.ranks.sharded else 1) / sum(
            each.trained_tokens for each in examples
        )
        if self.workers:
            mine = [example for (example,) in self._groups(examples)]
            score = self._on_workers(mine, parameters, scale, self.workers)
        else:
            score = self._in_batches(examples, scale)
        self.ranks.sum_gradients(parameters)
        return sum(self.ranks.gather(score), Score())

    def score(self, examples: Sequence[Example]) -> Score:
        self.loss.model.eval()

        @torch.no_grad()
        def scored(group: list[Example]) -> Score:
            scores = self.loss(group or [examples[0]])[1]
            return sum(scores, Score()) if group else Score()

        groups = self._groups(examples)
        scores = in_order(scored, groups, self.workers) if self.workers else map(scored, groups)
        return sum(self.ranks.gather(sum(scores, Score())), Score())

    def _on_workers(
        self, examples: list[Example], parameters: list[Tensor], scale: float, workers: int
    ) -> Score:
        prefix = (
            Prefix.of(self.loss, examples, always=self.checks) if self.shares_prefix else Prefix(self.loss)
        )
        inputs = [*parameters, *prefix.inputs]

        def differentiate(example: Example) -> tuple[Sequence[Tensor], Score]:
            total, (score,) = prefix.loss_of(example)
            return torch.autograd.grad(total * scale, inputs, materialize_grads=True), score

        # Added in a fixed order, so the bytes are the same for any number of workers.
        sums = [torch.zeros_like(each) for each in inputs]
        score = Score()
        for gradients, part in in_order(differentiate, examples, workers):
            torch._foreach_add_(sums, list(gradients))
            score += part
        sums, to_prefix = sums[: len(parameters)], sums[len(parameters) :]
        if to_prefix:
            torch._foreach_add_(sums, list(prefix.gradients(parameters, to_prefix)))
        for parameter, gradient in zip(parameters, sums, strict=True):
            parameter.grad = gradient
        return score

    def _in_batches(self, examples: Sequence[Example], scale: float) -> Score:
        while True:
            groups = self._groups(examples)
            self.loss.model.zero_grad()
            try:
                passes = [self._pass(group or [examples[0]], scale if group else 0.0) for group in groups]
                # Read only now, so that the device never waits for the host between two passes.
                scores = (
                    scores_of(group, *found) for group, found in zip(groups, passes, strict=True) if group
                )
                return sum(chain.from_iterable(scores), Score())
            except torch.OutOfMemoryError:
                pass  # Its traceback holds the failed pass's tensors until this block is left.
            self._use_less_memory(groups)

    def _pass(self, group: list[Example], scale: float) -> tuple[Tensor, Tensor]:
        total, losses, correct = self.loss.per_token(group)
        (total * scale).backward()  # type: ignore[no-untyped-call]
        return losses, correct

    def _groups(self, examples: Sequence[Example]) -> list[list[Example]]:
        """An empty group is a pass that counts for nothing: sharded ranks must make their passes together."""
        if self.workers or self.token_budget:
            mine = self.ranks.share(sorted(examples, key=lambda example: -len(example.input_ids)))
            lengths = [len(example.input_ids) for example in mine]
            positions = under_budget(lengths, self.token_budget or 0, packed=self.loss.packed)
            if self.checks and self.token_budget and mine:
                positions = [list(range(len(mine)))]
            groups = [[mine[position] for position in group] for group in positions]
        else:
            mine, size = self.ranks.share(examples), self.batch_size
            groups = [list(mine[start : start + size]) for start in range(0, len(mine), size)]
        passes = max(self.ranks.gather(len(groups))) if self.ranks.sharded else len(groups)
        return groups + [[] for _ in range(passes - len(groups))]

    def _use_less_memory(self, groups: list[list[Example]]) -> None:
        model, shared = self.loss.model, [group for group in groups if len(group) > 1]
        if self.ranks.sharded or self.checks or (not shared and model.is_gradient_checkpointing):
            raise UserError(
                "The device ran out of memory. Lower `max_seq_length`, set `gradient_checkpointing: true`, "
                "or use more GPUs. The same command resumes from the last checkpoint."
            )
        if shared:
            self.token_budget = max(sum(len(example.input_ids) for example in group) for group in shared) // 2
            log.warning("Out of memory: the same step again, at most %d tokens at a time.", self.token_budget)
        else:
            enable_checkpointing(model)
            log.warning("Out of memory: the same step again, with gradient checkpointing.")
        torch.cuda.empty_cache()


def enable_checkpointing(model: Model) -> None:
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
