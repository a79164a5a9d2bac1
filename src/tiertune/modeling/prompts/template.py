"""A model's chat template, asked what a prompt is and what the model must write after it.

Nothing here knows a model family. What differs between templates is found by rendering small probes.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import product
from typing import Any

from jinja2 import TemplateError

from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.modeling.prompts.rendering import compiled
from tiertune.modeling.prompts.text import IMAGE, TextTokenizer, Unencodable
from tiertune.records import Message

THINK_OPEN, THINK_CLOSE = "<think>\n", "\n</think>\n\n"

# Some templates print today's date, which would change the tokens from one day to the next.
_TODAY = date(2024, 7, 26)
_ASKED, _THOUGHT, _SAID, _OTHER = "\ufdd1", "\ufdd2", "\ufdd3", "\ufdd4"
_QUESTION = {"role": "user", "content": _ASKED}
_NO_TOOLS = "Set this tier's `chat_template` to one that can, or leave the rows with tools out of the corpus."


@dataclass(frozen=True, slots=True)
class Turn:
    """An answer as inference meets it. `completion` runs up to and including the token that ends the turn."""

    prompt: str
    completion: str
    reasoning_end: int
    """Where in `completion` the reasoning and its closing tag end."""
    content_end: int


class ChatTemplate:
    """Takes messages whose control tokens are already escaped."""

    def __init__(self, tokenizer: Any, text: TextTokenizer) -> None:
        self._source: str = tokenizer.get_chat_template()
        self._special_tokens: Json = tokenizer.special_tokens_map
        self._needs_parts = False
        try:
            self._needs_parts = _ASKED not in self._render([_QUESTION], prompt=True)
            closing = self._render([_QUESTION, {"role": "assistant", "content": _SAID}]).partition(_SAID)[2]
            self._reasoning_key = self._find_reasoning_key()
            end = text.first_control_token(closing)
            self.end_of_turn: str = end[0] if end else tokenizer.eos_token
            self.ends_turns = end is not None
            self._trailer = closing[end.end() :] if end else ""
            self._bridge = ""
            probe = self.turn(
                [{"role": "user", "content": _ASKED}],
                {"role": "assistant", "content": _SAID, "reasoning_content": _THOUGHT},
            )
        except Unencodable as error:
            raise UserError(
                f"A question and its answer cannot be rendered: {error}. Check this tier's `chat_template`."
            ) from None
        opening, _, rest = probe.completion.partition(_THOUGHT)
        self._opening, self._bridge = opening.strip(), rest.partition(_SAID)[0].strip()

    def prompt(
        self, history: Sequence[Message], tools: list[Json] | None = None, thinking: bool | None = None
    ) -> str:
        """With `thinking` unset, the template's default decides."""
        prompt = self._render(list(map(self._dialect, history)), tools, thinking, prompt=True)
        reached = 0
        for message in history:
            if message["role"] == "assistant":
                continue
            # Turns are mostly rendered in order, and searching on from the last keeps a long chat quick.
            if (found := prompt.find(message["content"].strip(), reached)) >= 0:
                reached = found
            elif not all(_holds(prompt, text) for text in message["content"].split(IMAGE)):
                if message["role"] == "tool":
                    raise UserError(f"The chat template cannot render tool output. {_NO_TOOLS}")
                raise Unencodable(f"the chat template leaves out a {message['role']} turn")
        if not all(_holds(prompt, str(tool.get("function", tool).get("name", ""))) for tool in tools or ()):
            raise UserError(f"The chat template cannot render the list of tools. {_NO_TOOLS}")
        return prompt

    def turn(self, history: Sequence[Message], answer: Message, tools: list[Json] | None = None) -> Turn:
        reasoning, content = answer.get("reasoning_content", "").strip(), answer["content"].strip()
        prompt = self.prompt(history, tools, bool(reasoning))
        completion = self._completion(prompt, history, answer, tools)
        if reasoning and self._reasoning_key is None:
            opening = "" if prompt.endswith(THINK_OPEN) else THINK_OPEN
            completion = opening + reasoning + THINK_CLOSE + completion
        completion = completion.removesuffix(self._trailer) if self.ends_turns else completion.rstrip()
        if not self.ends_turns:
            completion += self.end_of_turn

        reasoning_end = 0
        if reasoning:
            reasoning_end = _end_of(reasoning, completion, 0, "an answer's reasoning")
            if (bridge := completion.find(self._bridge, reasoning_end)) >= 0:
                reasoning_end = bridge + len(self._bridge)
        for call in answer.get("tool_calls", ()):
            _end_of(call["function"]["name"], completion, reasoning_end, "a tool call")
        content_end = _end_of(content, completion, reasoning_end, "the text of an answer")
        return Turn(prompt, completion, reasoning_end, content_end)

    def span(self, turn: Turn, history: Sequence[Message], at: int, tools: list[Json] | None) -> range:
        """Where `turn.prompt` holds the earlier answer `history[at]`, with the token that ends it."""
        other: Message = {"role": "assistant", "content": _OTHER}
        rivals = [*history[:at], other, *history[at + 1 :]]
        prompt = turn.prompt
        rival = self._render(list(map(self._dialect, rivals)), tools, bool(turn.reasoning_end), prompt=True)
        start = len(_shared_start(prompt, rival))
        end = len(prompt) - len(_shared_start(prompt[start:][::-1], rival[start:][::-1]))
        return range(start, end + len(self.end_of_turn) * prompt.startswith(self.end_of_turn, end))

    def parse(self, prompt: str, written: str) -> tuple[str, str]:
        """The reasoning and the answer in what a model wrote. Reasoning that never ends leaves no answer."""
        text = written.strip()
        if self._bridge and self._bridge in text:
            reasoning, _, content = text.partition(self._bridge)
            return reasoning.removeprefix(self._opening).strip(), content.strip()
        if prompt.endswith(THINK_OPEN) or (self._opening and text.startswith(self._opening)):
            return text.removeprefix(self._opening).strip(), ""
        return "", text

    def shows_images(self, token: str) -> bool:
        """Whether it writes this token where a turn has an image."""
        try:
            return self._render([{"role": "user", "content": IMAGE + _ASKED}]).count(token) == 1
        except Unencodable:
            return False

    def source(self, *, thinking: bool) -> str:
        """The template's text, changed only if it would not by default give the prompt for `thinking`."""
        if self._render([_QUESTION], prompt=True) == self._render([_QUESTION], None, thinking, prompt=True):
            return self._source
        default = json.dumps(thinking)
        return f"{{%- set enable_thinking = enable_thinking | default({default}) %}}\n{self._source}"

    def _completion(
        self, prompt: str, history: Sequence[Message], answer: Message, tools: list[Json] | None
    ) -> str:
        thinking = bool(answer.get("reasoning_content", "").strip())
        before = list(map(self._dialect, history))
        whole = self._render([*before, self._dialect(answer)], tools, thinking)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        # The template renders the history in another way once it is answered. The answer then starts
        # where the conversation parts from one with another answer.
        other: Message = {"role": "assistant", "content": _OTHER}
        if thinking:
            other["reasoning_content"] = _OTHER
        rival = self._render([*before, self._dialect(other)], tools, thinking)
        shared = _shared_start(whole, rival)
        return whole[len(shared if prompt[-1:].isspace() else shared.rstrip()) :]

    def _dialect(self, message: Message) -> Json:
        """A message with its reasoning and tool calls where this template looks for them."""
        spoken: Json = dict(message)
        if len(spoken) == 2:  # Only a role and a text.
            return spoken
        spoken.pop("weight", None)
        if (reasoning := spoken.pop("reasoning_content", "").strip()) and self._reasoning_key:
            spoken = _with_reasoning(spoken, self._reasoning_key, reasoning)
        if spoken.pop("tool_calls", None):
            spoken = _with_calls(spoken, message["tool_calls"], *self._call_style)
        return spoken

    def _find_reasoning_key(self) -> str | None:
        """None where the template removes reasoning even from the last answer."""
        for key in ("reasoning_content", "thinking", "reasoning", "content"):
            answer = _with_reasoning({"role": "assistant", "content": _SAID}, key, _THOUGHT)
            if _THOUGHT in self._render([_QUESTION, answer], None, True):
                return key
        return None

    @cached_property
    def _call_style(self) -> tuple[bool, str | None]:
        """Whether arguments are passed as JSON text, and what stands for a call without words."""
        function = {"name": _THOUGHT, "arguments": {"key": _SAID}}
        call = {"type": "function", "id": "call00001", "function": function}
        for style in product((False, True), ("", None)):
            answer = _with_calls({"role": "assistant", "content": ""}, [call], *style)
            try:
                rendered = self._render([_QUESTION, answer])
            except Unencodable:
                continue
            if _THOUGHT in rendered and _SAID in rendered:
                return style
        raise UserError(f"The chat template cannot render tool calls. {_NO_TOOLS}")

    def _render(
        self,
        messages: Sequence[Json],
        tools: list[Json] | None = None,
        thinking: bool | None = None,
        *,
        prompt: bool = False,
    ) -> str:
        switch = {} if thinking is None else {"enable_thinking": thinking}
        try:
            return compiled(self._source).render(
                self._special_tokens,
                messages=[_in_parts(each, self._needs_parts) for each in messages],
                tools=tools or None,
                documents=None,
                add_generation_prompt=prompt,
                strftime_now=_TODAY.strftime,
                **switch,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise Unencodable(f"the chat template refuses it ({error})") from None


def with_thinking_switch(source: str) -> str:
    """Give a no-thinking prompt to a template that always opens a think block. Others stay as they are."""
    if "enable_thinking" in source or not re.search(
        r"add_generation_prompt.*<think>(\\n|\n)['\"]", source, re.S
    ):
        return source
    return (
        "{%- set rendered %}\n" + source.removesuffix("\n") + "{% endset %}{{ rendered }}"
        "{%- if enable_thinking is defined and not enable_thinking"
        " and rendered.endswith('<think>\\n') %}{{ '\\n</think>\\n\\n' }}{% endif %}"
    )


def _in_parts(message: Json, always: bool) -> Json:
    """A turn's images and text as a list. Some vision models' templates read no other form."""
    content = message["content"] or ""
    if not (always or IMAGE in content):
        return message
    pieces = filter(None, re.split(f"({IMAGE})", content))
    parts = [{"type": "image"} if piece == IMAGE else {"type": "text", "text": piece} for piece in pieces]
    return message | {"content": parts or [{"type": "text", "text": ""}]}


def _with_reasoning(message: Json, key: str, reasoning: str) -> Json:
    inline = THINK_OPEN + reasoning + THINK_CLOSE + message["content"]
    return message | {key: inline if key == "content" else reasoning}


def _with_calls(message: Json, calls: Sequence[Any], as_text: bool, silence: str | None) -> Json:
    def spelled(call: Json) -> Json:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    spoken = [spelled(call) if as_text else call for call in calls]
    return message | {"content": message["content"] or silence, "tool_calls": spoken}


def spellings(content: str) -> tuple[str, str]:
    """The ways in which templates write a turn's text: as it is, or as a JSON string."""
    return content.strip(), json.dumps(content.strip(), ensure_ascii=False)[1:-1]


def _shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 - these are texts, not paths


def _holds(rendered: str, content: str) -> bool:
    return content.strip() in rendered or spellings(content)[1] in rendered


def _end_of(part: str, completion: str, start: int, name: str) -> int:
    found = completion.find(part, start)
    if found < 0:
        raise Unencodable(f"the chat template leaves out {name}")
    return found + len(part)
