"""What a model did with a row: written by the stage that runs models, read by those that do not."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from tiertune.files import read_json, read_jsonl, write_json, write_jsonl
from tiertune.records import Label

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Outcome:
    """`answer` and `stopped` are None where nothing was generated, and `label` where none was given."""

    loss_sum: float
    trained_tokens: int
    correct_tokens: int
    answer: str | None = None
    stopped: bool | None = None
    label: Label | None = None
    rejected_loss_sum: float | None = None
    """Under DPO, that of the row's rejected answer."""
    margin: float | None = None
    """DPO's reward for the chosen answer minus that for the rejected one. The starting model's is zero."""

    @property
    def loss(self) -> float:
        return self.loss_sum / self.trained_tokens


@dataclass(frozen=True)
class Measurements:
    """Everything that one model gave. `benchmarks` holds a score for each question of each task."""

    held_out: dict[str, Outcome]
    general: dict[str, Outcome]
    benchmarks: dict[str, list[float]]
    kernels: dict[str, str] | None = None
    format_version: int = FORMAT_VERSION

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = read_json(path)
        held_out, general = (
            {name: Outcome(**fields) for name, fields in stored[part].items()}
            for part in ("held_out", "general")
        )
        return cls(held_out, general, stored["benchmarks"], stored.get("kernels"))


@dataclass(frozen=True, slots=True)
class Pair:
    """A held-out row with what both models did: one line of `predictions.jsonl`."""

    id: str
    source: str
    group: str
    base: Outcome
    tuned: Outcome
    prompt: str | None = None
    reference: str | None = None
    label: Label | None = None
    format_version: int = FORMAT_VERSION


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    write_jsonl(path, map(asdict, pairs))


def read_pairs(path: Path) -> list[Pair]:
    return [
        Pair(base=Outcome(**row.pop("base")), tuned=Outcome(**row.pop("tuned")), **row)
        for row in read_jsonl(path)
    ]
