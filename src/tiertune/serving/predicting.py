"""A file of rows to a file of answers, by one model or by a cascade of them."""

import gc
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from pathlib import Path

import tiertune
from tiertune.audit.results_folder import shown
from tiertune.chain.provenance import timestamp
from tiertune.files import Json, sha256_file, sha256_json, write_json, write_jsonl
from tiertune.jobs.cascade import ANSWERING
from tiertune.serving.images import ImageFolder
from tiertune.serving.journal import Journal, journals_beside
from tiertune.serving.predictor import Predictor, Prompt
from tiertune.serving.questions import Question

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 10
_NO_ANSWER = {"answer": None, "confidence": None}


@dataclass(frozen=True)
class Step:
    """In a cascade, the model's answer counts only with a confidence of at least `threshold`."""

    predictor: Predictor
    threshold: float | None = None

    def describe(self) -> Json:
        published = self.predictor.published
        return {
            "tier": published.name,
            "path": shown(published.folder),
            "sha256": self.predictor.digest,
            "base_model": published.metadata["model_id"],
            "base_revision": published.metadata["model_revision"],
            "precision": self.predictor.runtime.precision,
            **self.predictor.settings.model_dump(include=ANSWERING),
            "threshold": None if self.threshold == inf else self.threshold,
        }


def record_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.json")


def predict_file(questions: Sequence[Question], steps: Sequence[Step], out: Path, facts: Json) -> Json:
    """Writes a line for each question, and beside it the record that is returned, with `facts` in it."""
    with journals_beside(out) as journals:
        found = _answers(questions, steps, journals)
        record_path(out).unlink(missing_ok=True)
        write_jsonl(
            out, ({"line": each.line} | fields for each, fields in zip(questions, found, strict=True))
        )
        record = {
            "format_version": 1,
            "tiertune": tiertune.__version__,
            "date": timestamp(),
            **facts,
            "answers": {"path": str(out), "sha256": sha256_file(out)},
            "models": [step.describe() for step in steps],
            "rows": _counts(found),
        }
        write_json(record_path(out), record)
    return record


def _answers(questions: Sequence[Question], steps: Sequence[Step], journals: Path) -> list[Json]:
    """A cascade was certified on rows that every tier could read, so it answers no other."""
    unanswered = _NO_ANSWER | ({} if steps[0].threshold is None else {"tier": None})
    images = ImageFolder(journals)  # The next run removes what a kill leaves there.
    prompts = [step.predictor.prompts(questions, images) for step in steps]
    found = {
        row: unanswered | {"error": prompt}
        for own in reversed(prompts)
        for row, prompt in enumerate(own)
        if isinstance(prompt, str)
    }
    asked = sha256_json([tiertune.__version__, [question.content for question in questions]])
    for step, own in zip(steps, prompts, strict=True):
        if step.threshold == inf:
            continue
        waiting = {row: each for row, each in enumerate(own) if row not in found and isinstance(each, Prompt)}
        journal = Journal(journals, sha256_json([asked, step.describe()]))
        _answer_all(step.predictor, waiting, journal)
        for row in waiting:
            fields = journal.answers[row]
            if step.threshold is None:
                found[row] = fields
            elif fields["confidence"] >= step.threshold:
                found[row] = fields | {"tier": step.predictor.published.name}
    return [found.get(row, unanswered) for row in range(len(questions))]


def _answer_all(predictor: Predictor, prompts: Mapping[int, Prompt], journal: Journal) -> None:
    name, left = predictor.published.name, {row: prompts[row] for row in prompts.keys() - journal.answers}
    if kept := len(prompts) - len(left):
        log.info("%s: going on from %d answers of a run that was stopped.", name, kept)
    done, started = 0, time.monotonic()
    reported = started
    for answers in predictor.answers(left):
        journal.add(answers)
        done, now = done + len(answers), time.monotonic()
        if done == len(left) or now - reported >= _SECONDS_BETWEEN_REPORTS:
            reported, taken = now, timedelta(seconds=round(now - started))
            log.info("%s: %d of %d rows in %s", name, kept + done, len(prompts), taken)
    predictor.unload()
    gc.collect()


def _counts(found: Sequence[Json]) -> Json:
    failed = sum("error" in fields for fields in found)
    answered = sum(fields["answer"] is not None for fields in found)
    return {
        "read": len(found),
        "answered": answered,
        "abstained": len(found) - answered - failed,
        "failed": failed,
        "warned_of": sum("warning" in fields for fields in found),
        "by_tier": dict(Counter(fields["tier"] for fields in found if fields.get("tier"))),
    }
