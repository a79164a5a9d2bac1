"""What a run has done so far. It travels in the checkpoints, so a resumed run's record is whole."""

from dataclasses import dataclass, field

from tiertune.files import Json


@dataclass
class History:
    step: int = 0
    metrics: list[Json] = field(default_factory=list)
    timings: list[Json] = field(default_factory=list)
    strategies: list[Json] = field(default_factory=list)
    """How steps were computed, with a new entry whenever that changed."""
    digests: list[Json] = field(default_factory=list)
    """For `tiertune replay`. They end at `step` and have no gap, but may begin after step 1."""
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    format_version: int = 1

    def __post_init__(self) -> None:
        self.evaluations = [row for row in self.metrics if "eval_loss" in row]

    def add(self, row: Json) -> None:
        self.metrics.append(row)
        if "eval_loss" in row:
            self.evaluations.append(row)

    @property
    def best_step(self) -> int | None:
        """The earliest step with the lowest held-out loss."""
        return min(self.evaluations, key=lambda row: row["eval_loss"])["step"] if self.evaluations else None

    def has_stalled(self, patience: int | None) -> bool:
        best = self.best_step or 0
        return patience is not None and sum(row["step"] > best for row in self.evaluations) >= patience

    def note_strategy(self, strategy: Json, step: int) -> None:
        if not self.strategies or self.strategies[-1] | strategy != self.strategies[-1]:
            self.strategies.append({"from_step": step} | strategy)

    def tokens_per_second(self, last_steps: int = 20) -> float:
        recent = self.timings[-last_steps:]
        return float(sum(row["tokens"] for row in recent) / sum(row["seconds"] for row in recent))
