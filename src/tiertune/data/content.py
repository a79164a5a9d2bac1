"""Views of a row's content, which is `{"messages", "tools"?, "rejected"?, "images"?}` or `{"text"}`."""

import hashlib

import orjson

from tiertune.data.limits import MAX_ROW_BYTES, ROW_LIMIT
from tiertune.data.reasons import Reason, Rejected
from tiertune.files import Json
from tiertune.records import IMAGE_MARK, Message

CONTENT_KEYS = ("messages", "tools", "rejected", "images", "text")


def serialised(value: object) -> bytes:
    try:
        return orjson.dumps(
            value, default=lambda other: float(other) if isinstance(other, float) else str(other)
        )
    except TypeError as error:
        if "surrogate" in str(error):
            raise Rejected(
                Reason.INVALID_TEXT, "it holds bytes that are not UTF-8, or half a character"
            ) from None
        raise Rejected(Reason.MALFORMED_CHAT, str(error)) from None


def content_id(content: Json) -> str:
    body = serialised(content)
    if len(body) > MAX_ROW_BYTES:
        raise Rejected(Reason.TOO_LARGE, ROW_LIMIT)
    return hashlib.sha256(body).hexdigest()[:16]


def prompt_text(content: Json) -> str:
    """What makes twins: the user's turns, or all of a plain text."""
    if "text" in content:
        return str(content["text"])
    said = _said_by(content, "user")
    return said.replace(IMAGE_MARK, " ").strip() if "images" in content else said


def answer_text(content: Json) -> str:
    return "" if "text" in content else _said_by(content, "assistant", "tool")


def system_text(content: Json) -> str:
    """All that is neither prompt nor answer: system prompt, tools, rejected answer and loss weights."""
    if "text" in content:
        return ""
    text = _said_by(content, "system")
    if "tools" in content:
        text += serialised(content["tools"]).decode()
    if "rejected" in content:
        text += f"\n{turn_text(content['rejected'])}"
    for at, message in enumerate(content["messages"]):
        if "weight" in message:
            text += f"\nturn {at} has weight {message['weight']:g}"
    return text


def _said_by(content: Json, *roles: str) -> str:
    return "\n".join([turn_text(message) for message in content["messages"] if message["role"] in roles])


def turn_text(message: Message) -> str:
    text = message["content"]
    if "reasoning_content" in message:
        text = f"{message['reasoning_content']}\n{text}"
    for call in message.get("tool_calls", ()):
        text += f"\n{serialised(call['function']).decode()}"
    return text
