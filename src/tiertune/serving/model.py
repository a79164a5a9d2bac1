"""What `tiertune.load` returns."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiertune.data.media import inline_images
from tiertune.data.readers.raw import RawRow
from tiertune.data.reasons import Rejected
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.records import Label
from tiertune.serving.images import ImageFolder
from tiertune.serving.predictor import Predictor
from tiertune.serving.published import Published, sources_of
from tiertune.serving.questions import Question
from tiertune.serving.reading import ask_as_trained

log = logging.getLogger(__name__)

Input = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]


def load_model(
    path: str | Path, source: str | None, max_new_tokens: int | None, base: str | Path | None, trusted: bool
) -> "LoadedModel":
    published = Published(Path(path).expanduser(), trusted, base=Path(base).expanduser() if base else None)
    return LoadedModel(published, source, max_new_tokens)


class LoadedModel:
    def __init__(self, published: Published, source: str | None, max_new_tokens: int | None) -> None:
        limit = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
        self._predictor = Predictor(published, published.evaluation.model_copy(update=limit))
        self._sources, self._images = sources_of([published], source), ImageFolder()

    def predict(self, prompts: Iterable[Input]) -> list[Label]:
        if isinstance(prompts, str | Mapping):
            raise TypeError("`predict` takes a list of prompts. Put a single one in a list.")
        rows = [RawRow(number, _fields(prompt)) for number, prompt in enumerate(prompts)]
        if not rows:
            return []
        asked = ask_as_trained(lambda *_: rows, self._sources, self._predictor.published.identifiers)
        try:
            return self._answers(asked.questions)
        finally:
            self._images.clear()

    def _answers(self, questions: Sequence[Question]) -> list[Label]:
        ready = {}
        for number, prompt in enumerate(self._predictor.prompts(questions, self._images)):
            if isinstance(prompt, str):
                raise UserError(f"prompts[{number}] cannot be answered: {prompt}.")
            ready[number] = prompt
        found = {number: each for batch in self._predictor.answers(ready) for number, each in batch.items()}
        for number in ready:
            if warning := found[number].get("warning"):
                log.warning("prompts[%d]: %s.", number, warning)
        return [found[number]["answer"] for number in ready]


def _fields(prompt: Input) -> Json:
    _refuse_files_in_text(prompt)
    if isinstance(prompt, Mapping):
        return dict(prompt)
    return {"messages": [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)}


def _refuse_files_in_text(value: Any) -> None:
    """Any text may be what a stranger typed into the caller's application."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            _refuse_files_in_text(part)
    with suppress(Rejected):
        if isinstance(value, str) and inline_images(value)[1]:
            raise UserError("An <img> tag in a prompt opens no file. Give the image in a field of its own.")
