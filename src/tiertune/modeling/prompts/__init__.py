"""The one way from messages to a model's input, shared by training and every kind of inference."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from tiertune.config import Tier
from tiertune.config.tokens import Tokens
from tiertune.files import Json
from tiertune.modeling.prompts.template import ChatTemplate
from tiertune.modeling.prompts.text import SEAM, TextTokenizer, Unencodable
from tiertune.modeling.prompts.tokenizer import load_tokenizer
from tiertune.records import Message, Record

__all__ = ["TOOL_OUTPUT", "Prompts", "Unencodable", "last_answer"]

TOOL_OUTPUT = re.compile(f"<{SEAM}?tool_response>.*?<{SEAM}?/tool_response>", re.S)
"""Agent traces often carry calls and their output as tagged text, and not as turns."""

_TOOL_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


class Prompts:
    def __init__(self, tokenizer: Any, settings: Tokens) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.text = TextTokenizer(tokenizer)

    @classmethod
    def load(cls, folder: Path, tier: Tier) -> Self:
        """`folder` holds the tokenizer that `encode` saved: its `tokenizer/`, or a published model."""
        return cls(load_tokenizer(folder, tier), tier)

    def __getstate__(self) -> Json:
        """For a worker process, which encodes rows and has no use for transformers' tokenizer."""
        has_template = self.settings.task == "chat" and self.tokenizer.chat_template
        return {"settings": self.settings, "text": self.text} | (
            {"template": self.template} if has_template else {}
        )

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, self.text)

    def ids(
        self, messages: Sequence[Message], tools: list[Json] | None = None, *, thinking: bool | None = None
    ) -> list[int]:
        """The input after which a model answers `messages`. Unless told, it thinks if the tier does."""
        if self.settings.task == "chat":
            prompt = self.template.prompt(self.prepare(messages), self.text.escape(tools), thinking)
            return self.text.ids(prompt)
        if self.settings.overlong == "cut":
            return self.text.framed_within(self.joined(messages), self.settings.max_seq_length)
        return self.text.ids(self.joined(messages), framed=True)

    def question(self, record: Record) -> list[int]:
        """The tokens that a row's last answer follows in training."""
        history, answer = last_answer(record)
        thinking = bool(self.prepare([answer])[0].get("reasoning_content", "").strip())
        return self.ids(history, record.tools, thinking=thinking)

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

    def prepare(self, messages: Sequence[Message]) -> list[Message]:
        """Apply the tier's settings to the turns, and make text of the control tokens in them."""
        return [self._escaped(self._configured(message)) for message in messages]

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


def last_answer(record: Record) -> tuple[list[Message], Message]:
    """A row's last answer, and the turns before it."""
    messages = record.messages or []
    for at in reversed(range(1, len(messages))):
        if messages[at]["role"] == "assistant":
            return messages[:at], messages[at]
    raise Unencodable("it has no question with an answer")
