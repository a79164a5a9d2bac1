"""What became of each source's rows: `summary.json`, and the faults that stop a build."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import yaml

from tiertune.config.data import Data
from tiertune.data.corpus import KEPT, SIDES, Corpus
from tiertune.data.notes import MAX_UNUSED
from tiertune.data.reasons import ASKED_FOR, FAULTS, REASONS, UNSUPPORTED, Reason
from tiertune.data.shingles import Indexes, Mask
from tiertune.errors import UserError
from tiertune.files import Json, read_json
from tiertune.jobs.data import NOTES

_LABEL_CHARS = 40
"""An answer this short is a class label, which may well repeat."""
_FEW_ROWS = 5
_FAULTS_SHOWN = 3
_TOLERATED_LOSS = 0.2


def refuse_faulty_sources(corpus: Corpus, limit: float) -> None:
    faulty = np.isin(corpus.reasons, [REASONS.index(reason) for reason in FAULTS])
    for name in corpus.names:
        rows, read = np.flatnonzero(faulty & corpus.of_source(name)), int(corpus.of_source(name).sum())
        if len(rows) / read > limit:
            unsupported = any(REASONS[code] in UNSUPPORTED for code in np.unique(corpus.reasons[rows]))
            what = "cannot be trained on" if unsupported else "are malformed or have no answer"
            examples = "; ".join(_example(corpus, row) for row in rows[:_FAULTS_SHOWN].tolist())
            raise UserError(
                f"{len(rows)} of the {read} rows of '{name}' {what}. The first: {examples}. "
                f"Mend them, or raise data.max_rejected_fraction, which is {limit:g}."
            )


def refuse_unknown_subgroups(builds: Iterable[Path]) -> None:
    filled: Counter[str] = Counter()
    for build in builds:
        filled.update(read_json(build / NOTES)["subgroups"])
    if unknown := [column for column, rows in filled.items() if not rows]:
        raise UserError(
            f"evaluation.subgroups: no row of any source has a value in the column '{unknown[0]}'. "
            "Spell it as the file does."
        )


def refuse_empty_corpus(corpus: Corpus) -> None:
    if not corpus.kept.any():
        reasons = ", ".join(f"{reason}: {count}" for reason, count in _reasons(corpus, ~corpus.kept).items())
        examples = "; ".join(_example(corpus, row) for row in range(min(len(corpus.ids), _FAULTS_SHOWN)))
        raise UserError(
            f"No row is left in the corpus ({reasons}). The first: {examples}. "
            "Check the sources and their filters."
        )


def summarise(
    corpus: Corpus, data: Data, builds: Mapping[str, Path], overlaps: Mapping[str, int], warnings: list[str]
) -> Json:
    sources, warnings = {}, list(warnings)
    for name in corpus.names:
        rows, notes = corpus.of_source(name), read_json(builds[name] / NOTES)
        sources[name] = _counts(corpus, rows) | {
            "reasons": _reasons(corpus, rows),
            "licence": data.sources[name].licence,
            "identifiers": notes["identifiers"],
            "changes": notes["changes"],
            "unused_columns": notes["unused_columns"],
            "prompt_chars": _spread(corpus.prompt_chars[rows & corpus.kept]),
            "answer_chars": _spread(corpus.answer_chars[rows & corpus.kept]),
        }
        warnings += (
            f"{name}: {warning}" for warning in (*notes["warnings"], *_doubts(corpus, name, notes, data))
        )
    for name in overlaps:
        warnings += (f"{name}: {warning}" for warning in read_json(builds[name] / NOTES)["warnings"])
    totals = _counts(corpus, np.ones_like(corpus.kept))
    if not totals["train"]:
        warnings.append("No row is left to train on.")
    if (
        data.eval_fraction
        and not totals["eval"]
        and any(source.split == "auto" for source in data.sources.values())
    ):
        warnings.append("No row is held out. Add rows, or raise data.eval_fraction.")
    return {
        "format_version": 1,
        **totals,
        "warnings": warnings,
        "identifiers": data.identifiers,
        "benchmarks": {name: {"removed": count} for name, count in overlaps.items()},
        "sources": sources,
    }


def _counts(corpus: Corpus, rows: Mask) -> Json:
    kept = rows & corpus.kept
    return {
        "read": int(rows.sum()),
        **{split: int((kept & (corpus.sides == side)).sum()) for split, side in SIDES.items()},
        "rejected": int((rows & ~kept).sum()),
    }


def _reasons(corpus: Corpus, rows: Mask) -> dict[str, int]:
    codes, counts = np.unique(corpus.reasons[rows], return_counts=True)
    return {
        REASONS[code].value: int(count) for code, count in zip(codes, counts, strict=True) if code != KEPT
    }


def _spread(lengths: Indexes) -> dict[str, int] | None:
    if not len(lengths):
        return None
    values = np.percentile(lengths, (0, 50, 95, 100), method="nearest").tolist()
    return dict(zip(("min", "median", "p95", "max"), values, strict=True))


def _doubts(corpus: Corpus, name: str, notes: Json, data: Data) -> Iterator[str]:
    rows = corpus.of_source(name)
    if not (rows & corpus.kept).any():
        yield "none of its rows is in the corpus."
    yield from _unasked_loss(corpus, rows)
    if twins := (corpus.reasons[rows] == REASONS.index(Reason.OVERLAPS_TEST)).sum():
        yield f"{twins} of its rows are left out, since a test row has their prompt or their group."
    if unused := list(notes["unused_columns"]):
        # As YAML, which can be pasted into the config and shows no control character as itself.
        names = yaml.safe_dump(unused, default_flow_style=True, allow_unicode=True, width=2**30).strip()
        yield (
            f"unused columns: {names}{' and more' * (len(unused) >= MAX_UNUSED)}. No model sees them. "
            "Put them in the source's templates, or list them under its `ignore_columns`."
        )
    answered = rows & (corpus.answer_chars > 0)
    counts = np.unique(corpus.answers[answered & (corpus.answer_chars > _LABEL_CHARS)], return_counts=True)[1]
    if (most := counts.max(initial=0)) >= _FEW_ROWS and 2 * most > answered.sum():
        yield f"{most} of its {answered.sum()} answers are one canned text, which a model learns to repeat."
    if notes["identifiers"] and data.identifiers == "count":
        kinds = ", ".join(f"{kind}: {count}" for kind, count in notes["identifiers"].items())
        yield f"rows may identify patients ({kinds}). Set data.identifiers to redact or drop."


def _unasked_loss(corpus: Corpus, rows: Mask) -> Iterator[str]:
    lost = rows & ~corpus.kept & ~np.isin(corpus.reasons, [REASONS.index(reason) for reason in ASKED_FOR])
    if lost.sum() > _TOLERATED_LOSS * rows.sum():
        reasons = _reasons(corpus, lost)
        most = Reason(max(reasons, key=reasons.__getitem__))
        first = int(np.argmax(lost & (corpus.reasons == REASONS.index(most))))
        counts = ", ".join(f"{reason}: {count}" for reason, count in reasons.items())
        advice = " To keep those, set data.remove_near_duplicates to false." * (most == Reason.NEAR_DUPLICATE)
        yield (
            f"{lost.sum()} of its {rows.sum()} rows are left out ({counts}), "
            f"such as {_example(corpus, first)}.{advice}"
        )


def _example(corpus: Corpus, index: int) -> str:
    row = corpus.row(index)
    text = f"{row['file']}, line {row['line']}: {REASONS[corpus.reasons[index]]}"
    if index in corpus.kept_instead:
        original = corpus.row(corpus.kept_instead[index])
        return f"{text} of {original['file']}, line {original['line']}"
    return f"{text} ({row['detail']})" if "detail" in row else text
