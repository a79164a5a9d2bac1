"""What a reader must know to trust a report. The notes go to the log too, so none quotes a row."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tiertune.config.evaluation import ALL_FIELDS, VALID_JSON, Evaluation
from tiertune.evaluation.evidence import INHERITED, Evidence
from tiertune.evaluation.json_fields import Fields
from tiertune.evaluation.outcomes import Pair
from tiertune.evaluation.tables import NO_VALUE
from tiertune.files import Json


def notes(report: Json, evidence: Evidence, settings: Evaluation, unknown_starts: Sequence[str]) -> list[str]:
    """`unknown_starts` are the folders behind the model whose training rows could not be looked up."""
    return [
        *(warning for gate in report["gates"] for warning in gate["warnings"]),
        *_inheritance_notes(evidence, unknown_starts),
        *_general_notes(report, evidence.pairs, settings),
        *_test_notes(report, evidence),
        *_json_notes(evidence.pairs, settings),
        *_subgroup_notes(report),
        *_production_notes(report["in_production"], len(evidence.pairs)),
    ]


def method_notes(method: str, continues_adapter: bool) -> Iterator[str]:
    if method == "longlora" and not continues_adapter:
        yield (
            "The base model ran at its own positions, and the tuned one at those of its positions.json, both "
            "with full attention. On a row longer than the base's context, a gain may come from those alone."
        )


def teachers_of(corpus: Json) -> dict[str, str]:
    """The model that wrote each synthetic source, from the corpus's summary."""
    sources = corpus["sources"].items()
    return {name: source["synthetic"]["teacher"] for name, source in sources if "synthetic" in source}


def synthetic_notes(teachers: Mapping[str, str], held_out: Counter[str]) -> Iterator[str]:
    """`held_out` counts the rows behind the figures, by source."""
    for name, teacher in teachers.items():
        limit = (
            f" They are {held_out[name]} of the {held_out.total()} held-out rows here. On those, the figures "
            "show agreement with that model, and not that answers are right."
        )
        yield f"The rows of {name} are synthetic: {teacher} wrote them.{limit if held_out[name] else ''}"


def _inheritance_notes(evidence: Evidence, unknown_starts: Sequence[str]) -> Iterator[str]:
    if count := sum(row.reason == INHERITED for row in evidence.omitted):
        yield (
            f"The figures leave out {count} of the held-out rows, since a model that this tier was made from "
            "was trained on them. `tiertune trace` names it."
        )
    for start in unknown_starts if evidence.pairs else ():
        yield f"{start} may have been trained on these held-out rows: the list of its rows is not at hand."


def _general_notes(report: Json, pairs: Sequence[Pair], settings: Evaluation) -> Iterator[str]:
    rows, tuned = report["rows"], report["tuned"]
    if not rows["held_out"] and not report["tests"]:
        yield "There were no held-out rows. Set data.eval_fraction above 0, or give a source split: eval."
    elif not rows["held_out"]:
        yield "There were no eval rows, so only the test sources have figures."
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


def _test_notes(report: Json, evidence: Evidence) -> Iterator[str]:
    unscorable = Counter(pair.source for pair in evidence.pairs if not pair.tuned.trained_tokens)
    cut = Counter(pair.source for pair in evidence.pairs if pair.id in evidence.asked["cut"])
    for name, test in report["tests"].items():
        total = test["rows"]["held_out"]
        if not total:
            yield f"The test source {name} has no rows. results/data/rejected.jsonl says why."
        if count := len(test["left_out"]):
            yield (
                f"{count} of the {total} test rows of {name} were not answered. "
                f"tests.{name}.left_out in report.json says which, and why."
            )
        if cut[name]:
            yield f"{cut[name]} of the {total} test rows of {name} lost their end to `overlong: cut`."
        if unscorable[name]:
            yield (
                f"{unscorable[name]} of the {total} test rows of {name} have a class that the model lacks. "
                "They count as wrong, and have no loss."
            )


def _json_notes(pairs: Sequence[Pair], settings: Evaluation) -> Iterator[str]:
    if not settings.json_fields or not pairs:
        return
    answered = [pair for pair in pairs if pair.tuned.answer is not None]
    if count := sum(VALID_JSON not in pair.tuned.scores for pair in answered):
        yield f"The JSON metrics leave out {count} of {len(answered)} rows, whose references are not JSON."
    if unknown := Fields.among((pair.reference for pair in pairs), settings.json_fields).unknown:
        yield f"No reference has these fields, so they and {ALL_FIELDS} have no score: {', '.join(unknown)}."


def _subgroup_notes(report: Json) -> Iterator[str]:
    parts = {"eval row": report} | {f"test row of {name}": test for name, test in report["tests"].items()}
    for kind, part in parts.items():
        if blank := [column for column, values in part["subgroups"].items() if list(values) == [NO_VALUE]]:
            yield f"No {kind} has a value for {' or '.join(blank)}, which `subgroups` names."


def _production_notes(production: Json | None, rows: int) -> Iterator[str]:
    if not production:
        return
    if not production["comparable"]:
        yield "The production model was not run: it gives another kind of answer than this tier."
    if count := production["trained_on"]:
        yield f"The comparison with production leaves out {count} of {rows} rows: it was trained on them."
    if count := production["dropped"]:
        yield f"The comparison with production leaves out {count} of {rows} rows: it cannot read them."
    if production["comparable"] and not production["rows_known"]:
        yield (
            "The production model may have been trained on these held-out rows, which would flatter it: "
            "the list of its rows is not at hand."
        )
