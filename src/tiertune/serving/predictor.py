"""A published model that answers questions as its evaluation did. Its weights load when first needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.evaluation.answering import Answer, Answerer
from tiertune.evaluation.model_pair import ModelPair
from tiertune.examples import Image
from tiertune.files import Json
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.generation import BATCH_SIZE, batch_tokens, generate
from tiertune.modeling.prompts import Prompt as Tokens
from tiertune.modeling.prompts import images_of
from tiertune.serving.images import ImageFolder
from tiertune.serving.published import Published
from tiertune.serving.questions import Question
from tiertune.tokens.base_model import last_position

_CLASSIFIED_AT_ONCE = 2048


@dataclass(frozen=True, slots=True)
class Prompt:
    """`warning` says so where `tokens` are only the start of the row."""

    tokens: NDArray[np.int32]
    warning: str | None = None
    images: tuple[Image, ...] = ()


class Predictor:
    def __init__(self, published: Published, settings: Evaluation, batch_size: int | None = None) -> None:
        self.published, self.settings, self.runtime = published, settings, choose_runtime(published.tier)
        self.digest = published.digest
        self._tier, self._prompts = published.tier, published.prompts
        self._unloaded = Answerer(None, self._prompts, published.encoding, self.runtime, settings)
        self._batch_size = batch_size or (_CLASSIFIED_AT_ONCE if self._unloaded.classifier else BATCH_SIZE)
        self._positions = last_position(published.base_folder) or inf
        self._only_continues = self._tier.task == "chat" and not self._prompts.tokenizer.chat_template

    def prompts(self, questions: Sequence[Question], images: ImageFolder) -> list[Prompt | str]:
        """For each question its prompt, or why this model cannot be asked it."""
        return [self._prompt(question, images) for question in questions]

    def answers(self, prompts: Mapping[int, Prompt]) -> Iterator[dict[int, Json]]:
        """A batch at a time, by the prompts' own numbers. The longest go first, as they may not fit."""
        waiting = sorted(prompts, key=lambda row: -len(prompts[row].tokens))
        while waiting:
            size = self._rows_at_once(len(prompts[waiting[0]].tokens))
            rows, waiting = waiting[:size], waiting[size:]
            answers = self._answer(
                [Tokens(prompts[row].tokens.tolist(), prompts[row].images) for row in rows]
            )
            yield {row: self._fields(answer, prompts[row]) for row, answer in zip(rows, answers, strict=True)}

    def unload(self) -> None:
        vars(self).pop("_answerer", None)

    @cached_property
    def _answerer(self) -> Answerer:
        found = self.published
        models = ModelPair(found.base_folder, found.folder, self._tier, self.runtime, found.encoding)
        return replace(self._unloaded, model=models.tuned(), batch_size=self._batch_size)

    def _rows_at_once(self, longest: int) -> int:
        """No more than `generate` takes in one batch, or it would spend a whole pass on the few left over."""
        if self._unloaded.classifier:
            return self._batch_size
        widest = (longest + self.settings.max_new_tokens) * self.settings.num_beams
        return max(1, min(self._batch_size, batch_tokens(self.runtime.device) // widest))

    def _prompt(self, question: Question, images: ImageFolder) -> Prompt | str:
        if (content := question.content) is None:
            return str(question.error)
        text, limit = self._prompts.text, self._tier.max_seq_length
        try:
            turns = content.get("messages") or [{"role": "user", "content": content["text"]}]
            if question.images:
                self._prompts.image_tokens()  # Refuses them, where the model reads only text.
            if self._only_continues or "text" in content or self._tier.task != "chat":
                tokens = text.ids(self._prompts.joined(turns), framed=True)
            else:
                files = images.add(content.get("images", ()), question.images)
                tokens = self._unloaded.prompt(turns, content.get("tools"), files)
        except UserError as error:
            return str(error)
        warning = None
        if len(tokens) > limit:
            if self._tier.overlong == "drop" or self._tier.task == "chat":
                return f"too long: {len(tokens)} tokens, and max_seq_length is {limit}"
            warning = f"only the first {limit} of its {len(tokens)} tokens were read (`overlong: cut`)"
            tokens = self._unloaded.prompt(turns)
        if len(tokens) > self._positions:
            return f"too long: {len(tokens)} tokens, and the model has room for {self._positions}"
        return (
            Prompt(np.array(tokens, np.int32), warning, images_of(tokens)) if tokens else "it has no tokens"
        )

    def _answer(self, prompts: list[list[int]]) -> Iterable[Answer]:
        if not self._only_continues:
            return self._answerer.answers(prompts)
        search = self.settings.model_dump(include={"max_new_tokens", "num_beams"})
        with self.runtime.autocast():
            written = generate(self._answerer.model, prompts, self.published.encoding, **search)
        decode = self._prompts.text.decode
        return [
            Answer(each.probability, text=decode(each.token_ids), stopped=each.stopped) for each in written
        ]

    def _fields(self, answer: Answer, prompt: Prompt) -> Json:
        fields = {
            "answer": answer.label if answer.text is None else answer.text,
            "confidence": answer.confidence,
        }
        if self.settings.label and answer.text is not None:
            from tiertune.evaluation.labels import find_label

            fields["label"] = find_label(self.settings.label.pattern, answer.text)
        cut_off = f"the answer was cut off at {self.settings.max_new_tokens} tokens"
        warning = "; ".join(filter(None, (prompt.warning, cut_off if answer.stopped is False else None)))
        return fields | ({"warning": warning} if warning else {})
