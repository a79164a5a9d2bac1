"""A model's answers with its confidence in each, the same in an evaluation as in use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.evaluation.likelihood import Choice, Reader
from tiertune.examples import Encoding
from tiertune.files import Json
from tiertune.modeling.architecture import Model
from tiertune.modeling.device import Runtime
from tiertune.modeling.generation import BATCH_SIZE, NOT_FINITE, generate
from tiertune.modeling.prompts import Prompts
from tiertune.objectives import objective_for
from tiertune.objectives.classification import Classification
from tiertune.records import Label, Message

Advance = Callable[[int], None]
"""Is told how many more answers are done."""


@dataclass(frozen=True, slots=True)
class Answer:
    """A `label` that was picked, or a `text` that was generated.

    `confidence` is the model's probability for the class, for the choice among the choices, or for all
    that it wrote, with any reasoning and the stop token. A regression has none.
    """

    confidence: float | None
    label: Label | None = None
    text: str | None = None
    stopped: bool | None = None


@dataclass(frozen=True)
class Answerer:
    """No prompt sees another. Their order and batches change a confidence only by rounding."""

    model: Model
    prompts: Prompts
    encoding: Encoding
    runtime: Runtime
    settings: Evaluation
    batch_size: int = BATCH_SIZE
    """The most answers that are generated at once."""

    def prompt(
        self, messages: Sequence[Message], tools: list[Json] | None = None, images: Sequence[Path] = ()
    ) -> list[int]:
        """The tokens to give `answers`. A model that picks among choices does so without reasoning."""
        return self.prompts.ids(messages, tools, thinking=False if self.choices else None, images=images)

    def answers(self, asked: Sequence[list[int]], advance: Advance = lambda count: None) -> list[Answer]:
        """A classifier's classes, else the likeliest of `label.choices`, else generated text."""
        if self.classifier:
            return [answer for answer, _ in self.classified(asked, advance)]
        if not self.choices:
            return self.written(asked, advance)
        weigh, answers = partial(self.reader.weigh, choices=self.choices), []
        for choice in self.reader.each(weigh, asked, max(map(len, asked), default=0)):
            answers.append(self.chosen(choice))
            advance(1)
        return answers

    def classified(self, asked: Sequence[list[int]], advance: Advance) -> list[tuple[Answer, Tensor]]:
        """With the logits behind each answer."""
        assert self.classifier
        found = {}
        for part in self.reader.class_logits(asked):
            for position, logits in part.items():
                numbers = _finite(logits.tolist())
                answer = Answer(self.classifier.confidence(numbers), self.classifier.prediction(numbers))
                found[position] = answer, logits
            advance(len(part))
        return [found[position] for position in range(len(asked))]

    def chosen(self, choice: Choice) -> Answer:
        [probability] = _finite([choice.probability])
        return Answer(probability, self._choice_names[choice.number])

    def written(self, asked: Sequence[list[int]], advance: Advance) -> list[Answer]:
        if not asked:
            return []
        _refuse_overrun(self.model, max(map(len, asked)), self.settings.max_new_tokens)
        torch.set_num_threads(self.runtime.threads)
        with self.runtime.autocast():
            completions = generate(
                self.model,
                asked,
                self.encoding,
                max_new_tokens=self.settings.max_new_tokens,
                num_beams=self.settings.num_beams,
                batch_size=self.batch_size,
                advance=advance,
            )
        answers = []
        for prompt, completion in zip(asked, completions, strict=True):
            text = self.prompts.reply(prompt, completion.token_ids, self.encoding.stop_token_ids)["content"]
            answers.append(Answer(completion.probability, text=text.strip(), stopped=completion.stopped))
        return answers

    @cached_property
    def classifier(self) -> Classification | None:
        objective = objective_for(self.prompts.settings, self.encoding.classes)
        return objective if isinstance(objective, Classification) else None

    @cached_property
    def choices(self) -> list[list[int]]:
        """The tokens of each of `label.choices`, after its prefix."""
        label, text = self.settings.label, self.prompts.text
        return [text.ids(text.escape(label.prefix + name)) for name in self._choice_names] if label else []

    @property
    def reader(self) -> Reader:
        return Reader(self.model, self.encoding, self.runtime)

    @property
    def _choice_names(self) -> list[str]:
        return (self.settings.label and self.settings.label.choices) or []


def _finite(numbers: list[float]) -> list[float]:
    if not all(map(math.isfinite, numbers)):
        raise UserError(NOT_FINITE)
    return numbers


def _refuse_overrun(model: Model, prompt_tokens: int, max_new_tokens: int) -> None:
    """Rotary positions go on past the end of the context. A table of learnt ones would crash there."""
    config = model.config.get_text_config()
    if config.is_encoder_decoder or hasattr(config, "rope_parameters"):
        return
    context = getattr(config, "max_position_embeddings", math.inf)
    if prompt_tokens + max_new_tokens > context:
        raise UserError(
            f"The longest prompt has {prompt_tokens} tokens, and the model has room for {context}. "
            f"Lower `evaluation.max_new_tokens` from {max_new_tokens} to {context - prompt_tokens}."
        )
