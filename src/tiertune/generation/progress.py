"""How a run is going: a line every so often, and a stop when next to nothing passes."""

import time
from collections import Counter
from datetime import timedelta

from tiertune.generation.asking import Budget, Stopped
from tiertune.jobs.journal import Journal

LEAST_PASS_RATE = 0.02
FIRST_REPLIES = 100
REFUSED_IN_A_ROW = 500

_SAMPLES_AS_ONE = 5
_REASONS_KEPT = 1000
_REASONS_SHOWN = 3


def count_reason(reasons: Counter[str], reason: str) -> None:
    """A check may give each row a reason of its own."""
    reasons[reason if reason in reasons or len(reasons) < _REASONS_KEPT else "other reasons"] += 1


def commonest(reasons: Counter[str]) -> str:
    return "; ".join(f"{reason}: {count}" for reason, count in reasons.most_common(_REASONS_SHOWN))


class Progress:
    """Only new replies stop a run: stored ones cost nothing, and may be from before a repair.

    Nor do a few hard cells stop it, though their attempts are all that is left to ask at its end.
    """

    def __init__(
        self, name: str, wanted: int | None, cells: int | None, journal: Journal, budget: Budget
    ) -> None:
        self._name, self._wanted, self._cells = name, wanted, cells
        self._journal, self._budget = journal, budget
        self.rows = self.cells_done = 0
        self.reasons = Counter[str]()
        self._replies = self._passed = self._new_passed = self._new = self._in_a_row = 0
        self._started = time.monotonic()

    def count(self, refusal: str | None, *, is_new: bool, is_first: bool, of: int) -> None:
        """One `of` the samples of a cell's attempt, which may be its first."""
        if refusal:
            count_reason(self.reasons, refusal)
        self._replies += 1
        self._passed += not refusal
        if not is_new:
            self._started = self._started if self._new else time.monotonic()
            return
        self._new += 1
        self._new_passed += not refusal
        self._in_a_row = self._in_a_row + is_first if refusal else 0
        rates = (self._new_passed / self._new, self._passed / self._replies)
        # The samples of one prompt tend to fail together.
        patience = max(1, of / _SAMPLES_AS_ONE)
        if self._new >= FIRST_REPLIES * patience and max(rates) < LEAST_PASS_RATE:
            self._stop(f"Only {self._new_passed} of {self._new} new replies passed.")
        elif self._in_a_row >= REFUSED_IN_A_ROW * patience:
            self._stop(f"The last {self._in_a_row} replies to new prompts were all refused.")

    def line(self) -> str:
        rate = self._new_passed / max(time.monotonic() - self._started, 1e-9)
        parts = [
            f"{min(self.rows, self._wanted)}/{self._wanted} rows" if self._wanted else f"{self.rows} rows"
        ]
        if self._wanted:
            left = max(self._wanted - self.rows, 0.0)
        else:
            parts[0] += f" from {self.cells_done}/{self._cells} prompts"
            left = ((self._cells or 0) - self.cells_done) * self.rows / max(self.cells_done, 1)
        parts += [f"{rate * 60:,.0f} a minute"] * bool(rate)
        parts += [f"{self._passed / self._replies:.0%} pass"] if self._replies else []
        parts += [f"{self._journal.tokens:,} tokens"]
        parts += [f"{timedelta(seconds=round(left / rate))} left"] if rate and left else []
        return f"{self._name}: {', '.join(parts)}"

    def _stop(self, problem: str) -> None:
        advice = "Mend the prompt, the check or `max_new_tokens`."
        self._budget.stopped = self._budget.stopped or Stopped(f"{problem} {advice}")
