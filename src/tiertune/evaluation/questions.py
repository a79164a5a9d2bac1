"""What the models are asked: a seeded choice of held-out rows, and passages of general text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.examples import IGNORED, Encoding, Example, Examples
from tiertune.files import sha256_json
from tiertune.modeling.prompts import Prompts, Unencodable, images_of, last_answer
from tiertune.objectives import objective_for
from tiertune.objectives.base import plain_answer
from tiertune.objectives.classification import Classification
from tiertune.records import Label, Record, read_records


@dataclass(frozen=True)
class Question:
    """A held-out row. Where it has several answers, all count for the loss and the last one is asked.

    `prompt` is set where an answer is generated. `direct_prompt` is set where a label is chosen, and
    is the prompt after which the model answers without reasoning first.
    """

    id: str
    examples: list[Example]
    reference: Label | None = None
    prompt: list[int] | None = None
    direct_prompt: list[int] | None = None
    rejected: Example | None = None


def seeded_order(ids: Iterable[str], seed: int) -> list[str]:
    """A row's place depends on no other row, so tiers and weekly corpora sample mostly the same ones."""
    return sorted(ids, key=lambda row: sha256_json(["evaluation", seed, row]))


def positions_by_row(examples: Examples) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for position, row in enumerate(examples.ids):
        rows.setdefault(row, []).append(position)
    return rows


def choose_questions(
    corpus: Path,
    examples: Examples,
    prompts: Prompts,
    encoding: Encoding,
    settings: Evaluation,
    seed: int,
    *,
    by_source: bool = False,
) -> list[Question]:
    """With `by_source`, as for test rows, the caps apply to each source, and none crowds another out."""
    rows = positions_by_row(examples)
    samples: dict[str | None, list[str]] = {}
    for record in read_records(corpus):
        if record.id in rows:
            samples.setdefault(record.source if by_source else None, []).append(record.id)
    chosen = [seeded_order(sample, seed)[: settings.max_scored_rows] for sample in samples.values()]
    wanted = set().union(*chosen)
    records = {record.id: record for record in read_records(corpus) if record.id in wanted}
    has_choices = bool(settings.label and settings.label.choices)

    objective, questions = objective_for(prompts.settings, encoding.classes), []
    for sample in chosen:
        to_generate = len(sample) if settings.max_generated_rows is None else settings.max_generated_rows
        for row in sample:
            own = [examples[position] for position in rows[row]]
            if isinstance(objective, Classification):
                questions.append(Question(row, own, objective.reference(plain_answer(records[row]).strip())))
                continue
            rejected = own.pop() if objective.group_size == 2 else None
            question = _question(records[row], own, prompts, encoding, to_generate > 0, has_choices)
            to_generate -= question.prompt is not None
            questions.append(replace(question, rejected=rejected))
    return questions


def held_out_questions(
    corpus: Path,
    evals: Examples,
    tests: Examples,
    prompts: Prompts,
    encoding: Encoding,
    settings: Evaluation,
    seed: int,
) -> list[Question]:
    """Of the eval rows, then of each test source. `corpus` is the curate build."""
    return [
        *choose_questions(corpus / "eval.jsonl", evals, prompts, encoding, settings, seed),
        *choose_questions(corpus / "test.jsonl", tests, prompts, encoding, settings, seed, by_source=True),
    ]


def _question(
    record: Record,
    examples: list[Example],
    prompts: Prompts,
    encoding: Encoding,
    generated: bool,
    choices: bool,
) -> Question:
    try:
        (history, answer), prompt = last_answer(record), prompts.question(record)
    except Unencodable:
        return Question(record.id, examples)
    reference = answer["content"]
    if len(prompt) > prompts.settings.max_seq_length:  # `overlong: cut` ended the row before this answer.
        return Question(record.id, examples, reference.strip())
    if answer.get("tool_calls"):
        # Only the template knows how a call is spelt, and the example holds its spelling.
        written = examples[-1].input_ids[len(prompt) :].tolist()
        reference = prompts.reply(prompt, written, encoding.stop_token_ids)["content"]
    images = (record.images or [])[: len(images_of(prompt))]
    direct = prompts.ids(history, record.tools, thinking=False, images=images) if choices else None
    return Question(record.id, examples, reference.strip(), prompt if generated else None, direct)


def general_passages(path: Path, prompts: Prompts) -> list[Example]:
    """Passages are set apart by blank lines, and those that start with `#` are comments."""
    try:
        passages = re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig").strip())
    except UnicodeDecodeError as error:
        raise UserError(f"evaluation.general_text: {path} is not UTF-8 text ({error}).") from None
    examples = [
        example
        for number, passage in enumerate(passages, 1)
        if not passage.startswith("#")
        for example in _windows(str(number), passage, prompts)
    ]
    if not examples:
        raise UserError(f"evaluation.general_text: {path} has no text.")
    return examples


def _windows(name: str, passage: str, prompts: Prompts) -> Iterator[Example]:
    tokens = np.array(prompts.text.ids(prompts.text.escape(passage), framed=True), dtype=np.int32)
    size = prompts.settings.max_seq_length
    # Windows share one token, since the first of each is not predicted.
    for start in range(0, len(tokens) - 1, size - 1):
        window = tokens[start : start + size]
        labels = np.concatenate([[IGNORED], window[1:]]).astype(np.int32)
        yield Example(name, window, labels, (labels != IGNORED).astype(np.float32))
