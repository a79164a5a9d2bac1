"""The evaluation's questions, put a token at a time to a model that runs elsewhere, as in llama.cpp."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Protocol

import numpy as np

from tiertune.config.evaluation import Evaluation
from tiertune.evaluation.evaluator import outcomes_by_row
from tiertune.evaluation.likelihood import last_answer, likeliest, part_to_recite
from tiertune.evaluation.outcomes import Measurements, Outcome
from tiertune.evaluation.progress import progress
from tiertune.evaluation.questions import Question, positions_by_row
from tiertune.examples import IGNORED, Encoding, Example, Examples
from tiertune.modeling.criterion import Score
from tiertune.modeling.prompts import Prompts
from tiertune.objectives import objective_for


class NextToken(Protocol):
    def start_row(self) -> None: ...

    def likeliest(self, tokens: Sequence[int]) -> int: ...

    def log_probability(self, tokens: Sequence[int], token: int) -> float: ...


@dataclass(frozen=True)
class Stepwise:
    """Gives what `Evaluator` does, but for benchmarks and beam search."""

    model: NextToken
    settings: Evaluation
    prompts: Prompts
    encoding: Encoding

    def measure(self, questions: Sequence[Question], general: Sequence[Example]) -> Measurements:
        held_out, advance = {}, progress("quantized", "rows scored", len(questions))
        for question in questions:
            held_out[question.id] = self._outcome(question)
            advance(1)
        passages = outcomes_by_row((example.id, self._score_alone(example)) for example in general)
        return Measurements(dict(sorted(held_out.items())), passages, {})

    def recitations(self, examples: Iterable[Example]) -> dict[str, bool]:
        """Of examples that `Evaluator.recitations` has found long enough."""
        return {example.id: self._recites(example) for example in examples}

    def _recites(self, example: Example) -> bool:
        self.model.start_row()
        tokens, trained = example.input_ids.tolist(), np.flatnonzero(example.labels != IGNORED)
        window = part_to_recite(last_answer(trained.tolist()))
        return all(self.model.likeliest(tokens[:at]) == tokens[at] for at in window)

    def _outcome(self, question: Question) -> Outcome:
        """The answer comes first, so that it is computed just as a server in use would compute it."""
        self.model.start_row()
        outcome = self._written(question.prompt) if question.prompt else Outcome(0.0, 0, 0)
        if question.direct_prompt:
            label, confidence = self._chosen(question.direct_prompt)
            outcome = replace(outcome, label=label, confidence=confidence)
        outcome = replace(outcome, **asdict(sum(map(self._score, question.examples), Score())))
        if question.rejected:
            outcome = replace(outcome, rejected_loss_sum=self._score(question.rejected).loss_sum)
        return outcome

    def _written(self, prompt: list[int]) -> Outcome:
        stops, new = self.encoding.stop_token_ids, list[int]()
        while len(new) < self.settings.max_new_tokens and not (new and new[-1] in stops):
            new.append(self.model.likeliest(prompt + new))
        return Outcome(
            *(0.0, 0, 0),
            answer=self.prompts.reply(prompt, new, stops)["content"].strip(),
            stopped=new[-1] in stops,
            confidence=math.exp(self._log_likelihood(prompt, new)),
        )

    def _chosen(self, prompt: list[int]) -> tuple[str, float]:
        label, text = self.settings.label, self.prompts.text
        assert label and label.choices
        choices = [text.ids(text.escape(label.prefix + name)) for name in label.choices]
        choice = likeliest(choices, [self._log_likelihood(prompt, tokens) for tokens in choices])
        return label.choices[choice.number], choice.probability

    def _log_likelihood(self, prompt: list[int], new: list[int]) -> float:
        return sum(self.model.log_probability(prompt + new[:at], token) for at, token in enumerate(new))

    def _score_alone(self, example: Example) -> Score:
        self.model.start_row()
        return self._score(example)

    def _score(self, example: Example) -> Score:
        tokens, total = example.input_ids.tolist(), Score()
        for at in np.flatnonzero(example.labels != IGNORED):
            loss = -self.model.log_probability(tokens[:at], tokens[at])
            total += Score(loss, 1, self.model.likeliest(tokens[:at]) == tokens[at])
        return total


def last_examples(examples: Examples, ids: Iterable[str], prompts: Prompts) -> list[Example]:
    """Of a pair, that is the chosen answer."""
    rows, size = positions_by_row(examples), objective_for(prompts.settings).group_size
    return [examples[rows[row][-size]] for row in ids]


def context_needed(questions: Iterable[Question], others: Iterable[Example], settings: Evaluation) -> int:
    """In tokens, with room to spare. No choice has more tokens than bytes."""
    label = settings.label
    choices = [len((label.prefix + name).encode()) for name in label.choices or ()] if label else []
    lengths = [len(example.input_ids) for example in others]
    for question in questions:
        lengths += [len(each.input_ids) for each in (*question.examples, question.rejected) if each]
        lengths += [len(prompt) for prompt in (question.prompt, question.direct_prompt) if prompt]
    return max(lengths, default=0) + max([settings.max_new_tokens, *choices]) + 1
