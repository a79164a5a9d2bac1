"""What a model did with a row: written by the stage that runs models, read by those that do not."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from tiertune.files import Json, read_json, read_jsonl, write_json, write_jsonl
from tiertune.records import Label, Split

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
    confidence: float | None = None
    """The model's probability for the class or choice that it gave, or else for the whole of `answer`."""
    scores: dict[str, float] = field(default_factory=dict)
    """The row's share of the metrics of `json_fields` and of the user's own. `mark` sets them."""
    right: bool | None = None
    """What `is_right` says. `mark` sets it."""

    @property
    def loss(self) -> float:
        """Zero for a row of a class that the model lacks, which has no token to score."""
        return self.loss_sum / max(self.trained_tokens, 1)

    @property
    def was_asked(self) -> bool:
        """Whether the model gave a label or an answer, and not only a loss."""
        return self.label is not None or self.answer is not None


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
    split: Split = "eval"
    subgroups: dict[str, str] = field(default_factory=dict)
    """Its value in each column of `evaluation.subgroups` that it has one in."""
    production: Outcome | None = None
    """What the model in production did, unless it was trained on the row or could not read it."""
    images: list[str] = field(default_factory=list)
    """Files in the corpus's `images/`."""

    def with_each(self, change: Callable[[Outcome], Outcome]) -> Self:
        production = self.production and change(self.production)
        return replace(self, base=change(self.base), tuned=change(self.tuned), production=production)


@dataclass(frozen=True, slots=True)
class Omission:
    """A held-out row that no model was scored on."""

    id: str
    source: str
    split: Split
    subgroups: dict[str, str]
    reason: str


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    rows = map(asdict, pairs)
    write_jsonl(path, ({key: row[key] for key in row if key != "images" or row[key]} for row in rows))


def read_pairs(path: Path) -> list[Pair]:
    """Eval and test rows alike. Tell them apart by `split` before adding any up."""
    return list(map(_pair, read_jsonl(path)))


def _pair(row: Json) -> Pair:
    sides: Json = {side: Outcome(**row[side]) for side in ("base", "tuned", "production") if row.get(side)}
    return Pair(**row | sides)
