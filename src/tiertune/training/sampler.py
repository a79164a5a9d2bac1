"""Which examples make each optimizer step. Only the seed and the examples' ids decide."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

from tiertune.config import Tier


class Sampler:
    """Steps count from 1. Every example is in each epoch once, so an epoch's last step may be short."""

    def __init__(self, ids: Sequence[str], tier: Tier, seed: int, group_size: int = 1) -> None:
        """A group of consecutive examples, such as a preference pair, is drawn and counted as one."""
        self._ids, self._seed, self._group_size = ids, seed, group_size
        self._size = tier.examples_per_step * group_size
        self._orders: dict[int, list[int]] = {}
        self.steps_per_epoch = math.ceil(len(ids) / self._size)
        uncapped = self.steps_per_epoch * tier.num_epochs
        self.steps = min(uncapped, tier.max_steps or uncapped)
        # Warm-up starts from a rate of zero, so a run must not be all warm-up.
        self.warmup_steps = min(math.ceil(round(tier.warmup_fraction * self.steps, 6)), self.steps - 1)

    def positions(self, step: int) -> list[int]:
        epoch, number = divmod(step - 1, self.steps_per_epoch)
        if epoch not in self._orders:
            self._orders = {epoch: self._shuffled(epoch)}
        return self._orders[epoch][number * self._size : (number + 1) * self._size]

    def epoch(self, step: int) -> float:
        """Epochs done once `step` is."""
        return round(step / self.steps_per_epoch, 6)

    def ends_epoch(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0 or step == self.steps

    def total(self, sizes: Sequence[int]) -> int:
        """The sum over the whole run of some size of each example."""
        epochs, rest = divmod(self.steps, self.steps_per_epoch)
        last = range(self.steps - rest + 1, self.steps + 1)
        return epochs * sum(sizes) + sum(
            sizes[position] for step in last for position in self.positions(step)
        )

    def ids_seen(self, step: int) -> list[str]:
        """The corpus rows that have reached the weights by `step`."""
        steps = range(1, min(step, self.steps_per_epoch) + 1)
        return sorted({self._ids[position] for step in steps for position in self.positions(step)})

    def _shuffled(self, epoch: int) -> list[int]:
        # A digest, as no library promises that its generator keeps its stream between versions.
        turns: Counter[str] = Counter()
        keys = []
        for row in self._ids[:: self._group_size]:
            turns[row] += 1
            keys += [draw(self._seed, epoch, row, turns[row])] * self._group_size
        return sorted(range(len(keys)), key=keys.__getitem__)


def draw(*facts: object) -> int:
    """A random 63-bit number that the facts alone decide."""
    return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:8]) >> 1
