"""Puts the same questions to any model. Everything in an evaluation that needs weights starts here."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.evaluation.answering import Answer, Answerer
from tiertune.evaluation.benchmarks import run_benchmarks
from tiertune.evaluation.likelihood import MIN_ANSWER_TOKENS, Choice, Reader
from tiertune.evaluation.outcomes import Measurements, Outcome
from tiertune.evaluation.progress import progress
from tiertune.evaluation.questions import Question, positions_by_row, seeded_order
from tiertune.examples import Encoding, Example, Examples
from tiertune.modeling.architecture import Model
from tiertune.modeling.criterion import Score
from tiertune.modeling.device import Runtime
from tiertune.modeling.kernels import kernels_in_use
from tiertune.modeling.losses import score, scores_of
from tiertune.modeling.prompts import Prompts
from tiertune.objectives import objective_for
from tiertune.objectives.classification import Classification

log = logging.getLogger(__name__)

_EXAMPLES_BETWEEN_REPORTS = 128
_RECITATION_ROWS = 200


@dataclass(frozen=True)
class Evaluator:
    """`benchmarks` is the folder that holds their fetched questions, if any are asked."""

    questions: Sequence[Question]
    general: Sequence[Example]
    benchmarks: Path | None
    settings: Evaluation
    prompts: Prompts
    encoding: Encoding
    runtime: Runtime

    def measure(self, name: str, load: Callable[[], Model]) -> Measurements:
        """With nothing to ask, the model is not even loaded."""
        if not (self.questions or self.general or self.benchmarks):
            return Measurements({}, {}, {})
        model = load()
        log.info("Evaluating the %s model on %d held-out rows", name, len(self.questions))
        answerer = Answerer(model, self.prompts, self.encoding, self.runtime, self.settings)
        held_out = self._score_rows(name, answerer)
        general = outcomes_by_row(self._scores(name, model, self.general))
        if not all(math.isfinite(outcome.loss_sum) for outcome in (*held_out.values(), *general.values())):
            raise UserError(f"The {name} model's loss is not finite. Try `precision: fp32`, or train again.")

        for row, answer in self._answers(name, answerer):
            known = held_out[row]
            confidence = answer.confidence if known.label is None else known.confidence
            held_out[row] = replace(known, answer=answer.text, stopped=answer.stopped, confidence=confidence)
        torch.set_num_threads(self.runtime.threads)
        with self.runtime.autocast():
            benchmarks = (
                run_benchmarks(model, self.prompts.tokenizer, self.settings, self.benchmarks)
                if self.benchmarks
                else {}
            )
        return Measurements(dict(sorted(held_out.items())), general, benchmarks, kernels_in_use(model))

    def recitations(
        self, load: Callable[[], Model], examples: Examples, ids: Iterable[str], seed: int
    ) -> dict[str, bool]:
        """For a seeded sample of those rows that are long enough, whether the model knows each by heart."""
        # Of a pair, that is the chosen answer.
        size = objective_for(self.prompts.settings).group_size
        last = {row: positions[-size] for row, positions in positions_by_row(examples).items()}
        long_enough = (row for row in ids if examples.trained_tokens[last[row]] >= MIN_ANSWER_TOKENS)
        rows = seeded_order(long_enough, seed)[:_RECITATION_ROWS]
        if not rows or self.encoding.classes:
            return {}
        reader = Reader(load(), self.encoding, self.runtime)
        recited = reader.each(reader.recites, (examples[last[row]] for row in rows), examples.lengths.max())
        return {row: hit for row, hit in zip(rows, recited, strict=True) if hit is not None}

    def _score_rows(self, name: str, answerer: Answerer) -> dict[str, Outcome]:
        """An example that also yields a label is scored in the pass that does, and in no other."""
        if answerer.classifier:
            return self._classified(name, answerer, answerer.classifier)
        labelled = [question for question in self.questions if question.direct_prompt]
        others = [
            example
            for question in self.questions
            for example in (question.examples[:-1] if question.direct_prompt else question.examples)
        ]
        model, chosen = answerer.model, list(self._labels(name, answerer, labelled))
        scored = self._scores(name, model, others)
        outcomes = outcomes_by_row([*scored, *((row, found) for row, found, _ in chosen)])
        for row, _, answer in chosen:
            outcomes[row] = replace(outcomes[row], label=answer.label, confidence=answer.confidence)
        rejected = [each.rejected for each in self.questions if each.rejected]
        for row, found in self._scores(name, model, rejected):
            outcomes[row] = replace(outcomes[row], rejected_loss_sum=found.loss_sum)
        return outcomes

    def _classified(self, name: str, answerer: Answerer, objective: Classification) -> dict[str, Outcome]:
        examples, outcomes = [question.examples[-1] for question in self.questions], {}
        advance = progress(name, "rows scored and labelled", len(examples))
        found = answerer.classified([example.input_ids.tolist() for example in examples], advance)
        for example, (answer, logits) in zip(examples, found, strict=True):
            scored, targets = Score(), torch.from_numpy(example.labels).long()
            if example.trained_tokens:
                losses = objective.token_losses(logits.view(len(targets), -1), targets, None)
                [scored] = scores_of([example], *losses)
            outcomes[example.id] = Outcome(**asdict(scored), label=answer.label, confidence=answer.confidence)
        return outcomes

    def _scores(self, name: str, model: Model, examples: Sequence[Example]) -> Iterator[tuple[str, Score]]:
        examples = sorted(examples, key=lambda example: len(example.input_ids))
        advance = progress(name, "examples scored", len(examples))
        for start in range(0, len(examples), _EXAMPLES_BETWEEN_REPORTS):
            part = examples[start : start + _EXAMPLES_BETWEEN_REPORTS]
            scores = score(model, part, self.runtime, self.encoding)
            yield from zip((example.id for example in part), scores, strict=True)
            advance(len(part))

    def _labels(
        self, name: str, answerer: Answerer, questions: Sequence[Question]
    ) -> Iterator[tuple[str, Score, Answer]]:
        reader, choices = answerer.reader, answerer.choices

        def read(question: Question) -> tuple[Score, Choice]:
            return reader.choose(question.examples[-1], question.direct_prompt or [], choices)

        advance = progress(name, "rows scored and labelled", len(questions))
        longest = max((len(question.examples[-1].input_ids) for question in questions), default=0)
        for question, (found, choice) in zip(questions, reader.each(read, questions, longest), strict=True):
            yield question.id, found, answerer.chosen(choice)
            advance(1)

    def _answers(self, name: str, answerer: Answerer) -> Iterator[tuple[str, Answer]]:
        asked = {question.id: question.prompt for question in self.questions if question.prompt}
        written = answerer.written(list(asked.values()), progress(name, "answers generated", len(asked)))
        return zip(asked, written, strict=True)


def outcomes_by_row(scores: Iterable[tuple[str, Score]]) -> dict[str, Outcome]:
    totals: defaultdict[str, Score] = defaultdict(Score)
    for row, found in scores:
        totals[row] += found
    return {row: Outcome(**asdict(total)) for row, total in totals.items()}
