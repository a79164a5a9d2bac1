"""Turns to a conversation that can be trained on."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tiertune.data.fields import is_blank, listed, structure
from tiertune.data.loss_flags import one_weight
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.turns import paragraphs
from tiertune.files import Json
from tiertune.records import Message


def conversation(turns: Iterable[Message], changes: Counter[str]) -> list[Message]:
    """Starts with the user, after any system prompt, and ends with an answer to learn. Edits are counted."""
    messages: list[Message] = []
    edits = set()
    asked = False
    for message in turns:
        role = message["role"]
        asked = asked or role == "user"
        if role == "system" and is_blank(message["content"]):
            continue
        if not asked and role != "system":
            edits.add("turns before the first question removed")
        elif messages and messages[-1]["role"] == role != "tool":
            messages[-1] = _joined(messages[-1], message)
            edits.add("consecutive turns of one role joined")
        else:
            messages.append(message)
    if not asked:
        raise Rejected(Reason.NO_PROMPT)
    for turn in messages:
        if turn["role"] == "user" and is_blank(turn["content"]):
            raise Rejected(Reason.NO_PROMPT)
    flagged = False
    while messages and (messages[-1]["role"] != "assistant" or messages[-1].get("weight") == 0):
        flagged = messages.pop()["role"] == "assistant" or flagged
        edits.add("turns after the last answer removed")
    if not messages:
        raise Rejected(Reason.MARKED_BAD, "by its loss flags") if flagged else Rejected(Reason.NO_ANSWER)
    for turn in messages:
        if turn["role"] == "assistant" and is_blank(turn["content"]) and "tool_calls" not in turn:
            raise Rejected(Reason.EMPTY_ANSWER)
        if "weight" in turn:
            edits.add("an answer that a loss flag leaves out or weights")
    if edits:
        changes.update(edits)
    return messages


def tool_definitions(given: Any) -> list[Json]:
    tools = [structure(tool) for tool in listed(structure(given))]
    if not all(isinstance(tool, dict) for tool in tools):
        raise Rejected(Reason.MALFORMED_CHAT, "a tool's definition is not an object")
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]


def _joined(first: Message, second: Message) -> Message:
    joined: Message = {"role": first["role"], "content": paragraphs((first["content"], second["content"]))}
    if reasoning := paragraphs(turn.get("reasoning_content", "") for turn in (first, second)):
        joined["reasoning_content"] = reasoning
    if calls := first.get("tool_calls", []) + second.get("tool_calls", []):
        joined["tool_calls"] = calls
    if images := first.get("images", []) + second.get("images", []):
        joined["images"] = images
    if (weight := one_weight([turn.get("weight", 1.0) for turn in (first, second)])) != 1:
        joined["weight"] = weight
    return joined
