"""The one way from messages to a model's input, shared by training and every kind of inference."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from tiertune.config import Tier
from tiertune.config.tokens import Tokens
from tiertune.errors import UserError
from tiertune.examples import Image
from tiertune.files import Json
from tiertune.modeling.prompts.images import ImageTokens, has_processor
from tiertune.modeling.prompts.template import ChatTemplate
from tiertune.modeling.prompts.text import IMAGE, SEAM, TextTokenizer, Unencodable
from tiertune.modeling.prompts.tokenizer import load_tokenizer
from tiertune.records import IMAGE_MARK, Message, Record

__all__ = ["TOOL_OUTPUT", "Prompt", "Prompts", "Unencodable", "images_of", "last_answer"]

TOOL_OUTPUT = re.compile(f"<{SEAM}?tool_response>.*?<{SEAM}?/tool_response>", re.S)
"""Agent traces often carry calls and their output as tagged text, and not as turns."""

_TOOL_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


class Prompt(list[int]):
    """Token ids, some of which stand for these images."""

    def __init__(self, ids: Sequence[int], images: Sequence[Image]) -> None:
        super().__init__(ids)
        self.images = tuple(images)


def images_of(prompt: Sequence[int]) -> tuple[Image, ...]:
    return prompt.images if isinstance(prompt, Prompt) else ()


class Prompts:
    def __init__(self, tokenizer: Any, settings: Tokens, images: ImageTokens | None = None) -> None:
        """`images` is None for a tier that reads only text."""
        self.images = images
        self.tokenizer = tokenizer
        self.settings = settings
        self.text = TextTokenizer(tokenizer)

    @classmethod
    def load(cls, folder: Path, tier: Tier, image_folder: Path = Path()) -> Self:
        """`folder` holds the tokenizer that `encode` saved: its `tokenizer/`, or a published model."""
        images = ImageTokens(folder, tier, image_folder) if has_processor(folder) else None
        return cls(load_tokenizer(folder, tier), tier, images)

    def __getstate__(self) -> Json:
        """For a worker process, which encodes rows and has no use for transformers' tokenizer."""
        has_template = self.settings.task == "chat" and self.tokenizer.chat_template
        return {"settings": self.settings, "text": self.text, "images": self.images} | (
            {"template": self.template} if has_template else {}
        )

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, self.text)

    def ids(
        self,
        messages: Sequence[Message],
        tools: list[Json] | None = None,
        *,
        thinking: bool | None = None,
        images: Sequence[str | Path] = (),
    ) -> list[int]:
        """The input after which a model answers `messages`. Unless told, it thinks if the tier does."""
        shown = self.image_tokens() if images else None
        if self.settings.task == "chat":
            prompt = self.template.prompt(self.prepare(messages, images), self.text.escape(tools), thinking)
            if not shown:
                return self.text.ids(prompt)
            ids, _, placed = shown.expand(np.array(self.text.ids(prompt), np.int32), images)
            return Prompt(ids.tolist(), placed)
        if self.settings.overlong == "cut":
            return self.text.framed_within(self.joined(messages), self.settings.max_seq_length)
        return self.text.ids(self.joined(messages), framed=True)

    def question(self, record: Record) -> list[int]:
        """The tokens that a row's last answer follows in training."""
        history, answer = last_answer(record)
        thinking = bool(self.prepare([answer])[0].get("reasoning_content", "").strip())
        images = record.images[: _marks(history)] if record.images else ()
        return self.ids(history, record.tools, thinking=thinking, images=images)

    def image_tokens(self) -> ImageTokens:
        """Raises `Unencodable` if the tier reads only text."""
        if self.images is None or self.settings.task != "chat":
            raise Unencodable("it has an image, and this tier reads only text")
        if not self.template.shows_images(self.images.token):
            raise UserError(
                f"The chat template does not write {self.images.token} for an image. Set this tier's "
                "`chat_template` to one that does, or remove it to use the model's own."
            )
        return self.images

    def reply(self, prompt: Sequence[int], generated: Sequence[int], stop: Collection[int]) -> Message:
        """What a model wrote after `prompt`, up to its first stop token, with the reasoning set apart."""
        end = next((at for at, token in enumerate(generated) if token in stop), len(generated))
        if self.settings.task != "chat":
            content = self.tokenizer.decode(list(generated[:end]), skip_special_tokens=True)
            return {"role": "assistant", "content": content.strip()}
        asked, written = self.text.decode(list(prompt[-16:])), self.text.decode(list(generated[:end]))
        reasoning, content = self.template.parse(asked, written)
        if reasoning:
            return {"role": "assistant", "content": content, "reasoning_content": reasoning}
        return {"role": "assistant", "content": content}

    def prepare(self, messages: Sequence[Message], images: Sequence[object] = ()) -> list[Message]:
        """Apply the tier's settings to the turns, and make text of the control tokens in them.

        Without `images`, a mark is only text.
        """
        turns = [self._configured(message) for message in messages]
        if images and _marks(turns) != len(images):
            raise Unencodable(f"it has {len(images)} images for {_marks(turns)} {IMAGE_MARK} marks")
        return [self._marked(turn) if images else self._escaped(turn) for turn in turns]

    def joined(self, messages: Sequence[Message]) -> str:
        """The input of a seq2seq model or a classifier, which have no template."""
        return self.text.escape("\n\n".join(message["content"] for message in messages))

    def _configured(self, given: Message) -> Message:
        message = given.copy()
        if self.settings.thinking is False:
            message.pop("reasoning_content", None)
        placeholder = self.settings.tool_output_placeholder
        if placeholder is not None and message["role"] == "tool":
            message["content"] = placeholder
        elif placeholder is not None and message["role"] != "system":
            tagged = f"<tool_response>\n{placeholder}\n</tool_response>"
            message["content"] = TOOL_OUTPUT.sub(lambda _: tagged, message["content"])
        return message

    def _marked(self, message: Message) -> Message:
        if message["role"] != "user" or IMAGE_MARK not in message["content"]:
            return self._escaped(message)
        pieces = self.text.escape(message["content"].split(IMAGE_MARK))
        return self._escaped({**message, "content": ""}) | {"content": IMAGE.join(pieces)}

    def _escaped(self, message: Message) -> Message:
        content = message["content"]
        relays_tool_output = content.lstrip().startswith("<tool_response>") and not (
            TOOL_OUTPUT.sub("", content).strip()
        )
        if message["role"] in ("assistant", "system"):
            keep: Collection[str] = _TOOL_TAGS
        else:
            keep = _TOOL_TAGS[2:] if message["role"] == "user" and relays_tool_output else ()
        return cast(
            Message,
            {
                key: self.text.escape(value, keep if key == "content" else ())
                for key, value in message.items()
            },
        )


def _marks(messages: Sequence[Message]) -> int:
    return sum(message["content"].count(IMAGE_MARK) for message in messages if message["role"] == "user")


def last_answer(record: Record) -> tuple[list[Message], Message]:
    """A row's last answer, and the turns before it."""
    messages = record.messages or []
    for at in reversed(range(1, len(messages))):
        if messages[at]["role"] == "assistant":
            return messages[:at], messages[at]
    raise Unencodable("it has no question with an answer")
