"""`report.json`: base against tuned on the same rows, with what a reader must know to trust it."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.gates import judge
from tiertune.evaluation.intervals import Difference, paired_difference, unpaired_interval
from tiertune.evaluation.labels import describe_labels, is_labelled, with_labels
from tiertune.evaluation.metrics import LOSS, MAIN_METRICS, compare, ratio
from tiertune.evaluation.outcomes import FORMAT_VERSION, Measurements, Pair
from tiertune.files import Json, read_json
from tiertune.records import Record, label_text, read_origins, read_records

NO_ROWS = "no held-out rows"


class Evidence:
    """What the models gave for a tier, joined to the corpus rows that they were given.

    `inherited` has the ids that a parent or a teacher was trained on. Such a row is not held out.
    """

    def __init__(
        self,
        predicted: Path,
        corpus: Path,
        settings: Evaluation,
        dpo_beta: float,
        inherited: Set[str] = frozenset(),
    ) -> None:
        self.base = Measurements.read(predicted / "base.json")
        self.tuned = Measurements.read(predicted / "tuned.json")
        self.asked: Json = read_json(predicted / "asked.json")
        self.inherited = inherited & self.tuned.held_out.keys()
        if recited := self.asked["recited"].get("eval"):
            self.asked["recited"]["eval"] = {row: hit for row, hit in recited.items() if row not in inherited}
        wanted = {*self.tuned.held_out, *(row for rows in self.asked["recited"].values() for row in rows)}
        self.groups = {
            row.id: row.group for row in read_origins(corpus / "origins.jsonl") if row.id in wanted
        }
        self.pairs = [
            _with_margin(self._pair(record), dpo_beta)
            for record in read_records(corpus / "eval.jsonl")
            if record.id in self.tuned.held_out and record.id not in inherited
        ]
        if settings.label and self.asked["task"] != "classification":
            self.pairs = with_labels(self.pairs, settings.label)

    def _pair(self, record: Record) -> Pair:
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
        )


def _with_margin(pair: Pair, beta: float) -> Pair:
    base, tuned = pair.base, pair.tuned
    if base.rejected_loss_sum is None or tuned.rejected_loss_sum is None:
        return pair
    margin = beta * ((base.loss_sum - tuned.loss_sum) - (base.rejected_loss_sum - tuned.rejected_loss_sum))
    return replace(pair, base=replace(base, margin=0.0), tuned=replace(tuned, margin=margin))


def build_report(
    evidence: Evidence,
    settings: Evaluation,
    *,
    names: Json,
    held_out: int,
    best_step: int | None,
    seed: int,
    started_from: str | None = None,
    unknown_starts: Sequence[str] = (),
) -> Json:
    """`held_out` counts the rows of the tier's sources, before the tier's length limit and the caps.

    `unknown_starts` are the folders behind the model whose training rows could not be looked up.
    """
    pairs = evidence.pairs
    differences = compare(pairs, seed) | _beyond_the_corpus(evidence.base, evidence.tuned, seed)
    main = next((name for name in MAIN_METRICS if name in differences), None)
    report = {
        "format_version": FORMAT_VERSION,
        **names,
        "started_from": started_from,
        "task": evidence.asked["task"],
        "verdict": differences[main].verdict if main else NO_ROWS,
        "verdict_metric": main,
        "rows": {
            "held_out": held_out,
            "kept": evidence.asked["kept"],
            "inherited": len(evidence.inherited),
            "scored": len(pairs),
            "generated": sum(pair.tuned.answer is not None for pair in pairs),
            "labelled": sum(map(is_labelled, pairs)),
            "trained_tokens": sum(pair.tuned.trained_tokens for pair in pairs),
        },
        **tabulate(differences),
        "labels": describe_labels(pairs),
        "memorisation": _memorisation(evidence.asked["recited"], evidence.groups),
        "sources": {
            source: tabulate(compare([pair for pair in pairs if pair.source == source], seed))
            for source in sorted({pair.source for pair in pairs})
        },
        "eval_rows_chose_checkpoint": best_step is not None,
        "kernels": {"base": evidence.base.kernels, "tuned": evidence.tuned.kernels},
    }
    if report["memorisation"]:
        report["tuned"]["memorisation"] = report["memorisation"]["value"]
    notes = [*_inheritance_notes(evidence, unknown_starts), *_notes(report, pairs, settings)]
    return report | {"gates": judge(settings.gates, report), "notes": notes}


def tabulate(differences: Mapping[str, Difference]) -> Json:
    """`loss` is there even when nothing was scored, as null."""
    table: Json = {"base": {"loss": None}, "tuned": {"loss": None}, "differences": {}}
    for name, difference in differences.items():
        fields = asdict(difference)
        table["base"][name], table["tuned"][name] = fields.pop("base"), fields.pop("tuned")
        table["differences"][name] = fields
    return table


def _beyond_the_corpus(base: Measurements, tuned: Measurements, seed: int) -> dict[str, Difference]:
    passages = [Pair(name, "", name, base.general[name], after) for name, after in tuned.general.items()]
    differences = {"general_loss": found} if (found := LOSS.compare(passages, seed)) else {}
    for name, scores in tuned.benchmarks.items():
        before, after = (
            np.array([(score, 1.0) for score in side]) for side in (base.benchmarks[name], scores)
        )
        questions = list(map(str, range(len(scores))))
        differences[name] = paired_difference(
            before, after, questions, ratio, higher_is_better=True, seed=seed
        )
    return differences


def _memorisation(recited: Mapping[str, Mapping[str, bool]], groups: Mapping[str, str]) -> Json | None:
    """One row of each group counts, since the interval takes its rows to be independent."""
    train, held_out = (
        list({groups[row]: hit for row, hit in recited.get(split, {}).items()}.values())
        for split in ("train", "eval")
    )
    if not train or not held_out:
        return None
    low, high = unpaired_interval(train, held_out)
    return {
        "train": {"rows": len(train), "recited": sum(train)},
        "held_out": {"rows": len(held_out), "recited": sum(held_out)},
        "value": sum(train) / len(train) - sum(held_out) / len(held_out),
        "low": low,
        "high": high,
        "verdict": "memorised" if low > 0 else "no sign",
    }


def _inheritance_notes(evidence: Evidence, unknown_starts: Sequence[str]) -> Iterator[str]:
    if count := len(evidence.inherited):
        yield (
            f"The figures leave out {count} of the held-out rows, since a model that this tier was made from "
            "was trained on them. `tiertune trace` names it."
        )
    for start in unknown_starts if evidence.pairs else ():
        yield f"{start} may have been trained on these held-out rows: the list of its rows is not at hand."


def _notes(report: Json, pairs: Sequence[Pair], settings: Evaluation) -> Iterator[str]:
    rows, tuned = report["rows"], report["tuned"]
    if not rows["held_out"]:
        yield "There were no held-out rows. Set data.eval_fraction above 0, or give a source split: eval."
    if dropped := rows["held_out"] - rows["kept"]:
        yield f"This tier dropped {dropped} of the {rows['held_out']} held-out rows. dropped.jsonl says why."
    if (sampled := rows["scored"] + rows["inherited"]) < rows["kept"]:
        yield f"A seeded sample of {sampled} of the {rows['kept']} held-out rows was scored."
    if 0 < rows["generated"] < rows["scored"]:
        yield f"Answers were generated for {rows['generated']} of the {rows['scored']} scored rows."
    base_cut = sum(pair.base.stopped is False for pair in pairs)
    tuned_cut = sum(pair.tuned.stopped is False for pair in pairs)
    if base_cut or tuned_cut:
        yield (
            f"max_new_tokens ({settings.max_new_tokens}) cut off {base_cut} of the base model's answers "
            f"and {tuned_cut} of the tuned model's."
        )
    if report["eval_rows_chose_checkpoint"]:
        yield "These held-out rows also chose the best checkpoint, so the tuned figures are optimistic."
    if report["started_from"]:
        yield f"The base model here is the one that this tier started from: {report['started_from']}."
    elif report["task"] == "classification":
        rival = "An R² of zero" if "r2" in tuned else "The majority baseline" if report["labels"] else None
        yield "The base model's classification head is untrained." + (
            f" {rival} is the fairer rival." if rival else ""
        )
    if "preference_accuracy" in tuned:
        yield "Preference accuracy is the share of pairs that moved the right way. The base ties at 50%."
    if settings.label and report["task"] != "classification":
        yield from _label_notes(pairs, settings.label.choices)
    if report["labels"] and tuned["accuracy"] <= (majority := report["labels"]["majority"])["accuracy"]:
        yield f"The tuned model is no more accurate than always answering “{majority['label']}”."
    if settings.forgetting and "general_loss" not in tuned:
        yield "Forgetting was not measured: it needs a model that continues text (task: chat)."
    if settings.memorisation and not report["memorisation"]:
        yield "Memorisation was not measured: it needs training and held-out rows with long enough answers."
    if settings.benchmarks and report["task"] == "classification":
        yield "The benchmarks were not run: they need a model that writes text."


def _label_notes(pairs: Sequence[Pair], choices: Sequence[str] | None) -> Iterator[str]:
    if missing := sum(pair.label is None for pair in pairs):
        yield f"Accuracy leaves out {missing} of {len(pairs)} rows: label.pattern is not in their references."
    offered = {choice.strip() for choice in choices or ()}
    if offered and (others := sorted({str(pair.label) for pair in pairs if pair.label} - offered)):
        yield f"No model can get these labels right, since label.choices lacks them: {', '.join(others)}."
