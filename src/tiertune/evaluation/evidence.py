"""What the models gave for a tier, joined to the corpus rows that they were given."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from pathlib import Path

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.marking import mark
from tiertune.evaluation.outcomes import Measurements, Omission, Outcome, Pair
from tiertune.files import Json, read_json, read_jsonl
from tiertune.records import Record, Split, label_text, read_origins, read_records

INHERITED = "a model that this tier was made from was trained on it"


@dataclass(frozen=True)
class Production:
    """`trained` has the ids that the production model learnt. It is `complete` if all lists were at hand."""

    model: str
    trained: Set[str]
    complete: bool


class Evidence:
    """Every held-out row of the tier is among `pairs`, or among `omitted` with the reason.

    `inherited` has the ids that a parent or a teacher was trained on. Such a row is not held out.
    `reads` says which sources' eval rows are the tier's. Every test row is.
    """

    def __init__(
        self,
        predicted: Path,
        corpus: Path,
        settings: Evaluation,
        dpo_beta: float,
        inherited: Set[str] = frozenset(),
        reads: Callable[[str], bool] = lambda source: True,
        production: Production | None = None,
    ) -> None:
        self.base = Measurements.read(predicted / "base.json")
        self.tuned = Measurements.read(predicted / "tuned.json")
        self.asked: Json = read_json(predicted / "asked.json")
        self.production = production
        self._in_production = Measurements.read(predicted / "production.json").held_out if production else {}
        self._inherited = inherited
        if recited := self.asked["recited"].get("eval"):
            self.asked["recited"]["eval"] = {row: hit for row, hit in recited.items() if row not in inherited}
        wanted = {*self.tuned.held_out, *(row for rows in self.asked["recited"].values() for row in rows)}
        self.groups = {
            row.id: row.group for row in read_origins(corpus / "origins.jsonl") if row.id in wanted
        }
        self._subgroups = {row["id"]: row["values"] for row in read_jsonl(corpus / "subgroups.jsonl")}

        pairs: list[Pair] = []
        self.omitted: list[Omission] = []
        splits: tuple[Split, ...] = ("eval", "test")
        for split in splits:
            for record in read_records(corpus / f"{split}.jsonl"):
                if split == "eval" and not reads(record.source):
                    continue
                if reason := self._why_omitted(record.id, split):
                    values = self._subgroups.get(record.id, {})
                    self.omitted.append(Omission(record.id, record.source, split, values, reason))
                else:
                    pairs.append(_with_margin(self._pair(record, split), dpo_beta))
        self.pairs = mark(pairs, settings, self.asked["task"])

    def _why_omitted(self, row: str, split: Split) -> str | None:
        if row in self.tuned.held_out:
            return INHERITED if row in self._inherited else None
        if split == "eval":
            return "it was dropped, or is outside the sample"
        return str(self.asked["dropped"].get(row, "it is outside the sample of max_scored_rows"))

    def _pair(self, record: Record, split: Split) -> Pair:
        questions = [turn["content"] for turn in record.messages or () if turn["role"] == "user"]
        reference = self.asked["references"].get(record.id)
        return Pair(
            record.id,
            record.source,
            self.groups[record.id],
            self.base.held_out[record.id],
            self.tuned.held_out[record.id],
            prompt=questions[-1] if questions else record.text,
            reference=None if reference is None else label_text(reference),
            label=reference if self.asked["task"] == "classification" else None,
            split=split,
            subgroups=self._subgroups.get(record.id, {}),
            production=self._production_outcome(record.id),
            images=record.images or [],
        )

    def _production_outcome(self, row: str) -> Outcome | None:
        return None if self.production and row in self.production.trained else self._in_production.get(row)


def _with_margin(pair: Pair, beta: float) -> Pair:
    base, tuned = pair.base, pair.tuned
    if base.rejected_loss_sum is None or tuned.rejected_loss_sum is None:
        return pair
    margin = beta * ((base.loss_sum - tuned.loss_sum) - (base.rejected_loss_sum - tuned.rejected_loss_sum))
    return replace(pair, base=replace(base, margin=0.0), tuned=replace(tuned, margin=margin))
