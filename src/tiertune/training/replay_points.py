"""The checkpoints that outlast a run, for `tiertune replay` to start from."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiertune.config import Tier
from tiertune.files import link_or_copy, write_jsonl
from tiertune.training.checkpoint_layout import DIGESTS, FEW_STEPS, REPLAY
from tiertune.training.checkpoints import Checkpoint, Checkpoints
from tiertune.training.history import History
from tiertune.training.preflight import disk, refuse
from tiertune.training.ranks import Ranks
from tiertune.training.sampler import Sampler


class ReplayPoints:
    """They are evenly spaced. The last is a few steps before the published one, which every replay reaches.

    Where the held-out loss picks that step, any epoch's end may turn out to be it.
    """

    def __init__(self, scratch: Path, tier: Tier, sampler: Sampler, ranks: Ranks) -> None:
        self._saved, self._tier = Checkpoints(scratch / REPLAY, None, ranks), tier
        self._lead = min(FEW_STEPS, math.ceil(sampler.steps / (tier.replay_points + 1)))
        self._ends = [sampler.steps]
        if tier.keep_best or tier.early_stopping_patience:
            self._ends = list(filter(sampler.ends_epoch, range(1, sampler.steps + 1)))
            self._lead = min(self._lead, sampler.steps_per_epoch)

    def is_due(self, history: History) -> bool:
        """A run that goes on from a checkpoint without digests has its first point there."""
        if not self._tier.replay_points or not history.step:
            return False
        return history.step + self._lead in self._ends or history.step in self._spaced(history)

    def ends_a_replay(self, history: History) -> bool:
        """Where one of the default length stops, which must have weights to compare however rare they are."""
        return history.step - FEW_STEPS in self._spaced(history)

    def check_room(self, history: History, last: Checkpoint) -> None:
        """For the points still to come. A resumed run may have begun without any, and has no other check."""
        if not self._tier.replay_points:
            return
        saved = {0, *(point.step for point in self._saved.all())}
        steps = {*self._spaced(history), self._ends[-1] - self._lead} - saved
        count = sum(step >= history.step for step in steps)
        size = sum(part.stat().st_size for part in last.folder.glob("*.pt") if "best" not in part.name)
        purpose = f"the {count} replay points still to come (`replay_points: 0` keeps none)"
        finding = disk(self._saved.folder.parent, count * size, purpose)
        # All ranks must come to one answer.
        refuse(self._saved.ranks.gather(finding)[:1])

    def save(self, history: History, parts: Mapping[str, Any]) -> None:
        best = history.best_step if self._tier.keep_best else None
        outdone = {end - self._lead for end in self._ends if end != best} - self._spaced(history)
        self._saved.discard(outdone.__contains__)
        self._saved.save(History(history.step), parts, {})

    def resume(self, history: History) -> None:
        """Steps that a kill has lost may come out otherwise the second time."""
        self._saved.discard(lambda step: step > history.step or not history.digests)

    def write(self, history: History, published_step: int, build: Path) -> None:
        if not history.digests:
            return
        write_jsonl(build / DIGESTS, history.digests)
        for point in self._saved.all():
            if point.step < published_step and point.is_whole():
                for part in point.folder.glob("*.pt"):
                    link_or_copy(part, build / REPLAY / point.folder.name / part.name)

    def _spaced(self, history: History) -> set[int]:
        first, count = history.step - len(history.digests), self._tier.replay_points
        span = max(0, self._ends[-1] - self._lead - first)
        return {first + round(span * number / count) for number in range(count)}
