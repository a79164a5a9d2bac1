"""A turn in any trainer's dialect to the one form that chat templates take."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tiertune.data.fields import as_text, is_blank, is_empty, listed, plain_name, structure
from tiertune.data.identifiers import redact
from tiertune.data.loss_flags import loss_weight, one_weight, span_weights
from tiertune.data.media import (
    IMAGE_FIELDS,
    KINDS,
    USERS_ONLY,
    Shown,
    inline_images,
    names_media,
    needs_media,
)
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.usage import Fields
from tiertune.records import IMAGE_MARK, Message, Role, ToolCall

_CALLERS = ("functioncall", "toolcall")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", *_CALLERS), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("functionresponse", "toolresponse", "toolresult"), "tool"),
}
_REASONING = ("reasoningcontent", "reasoning", "thinking")
_IMAGE_IN_A_PART = ("imageurl", "image", "url", "path", "source", "base64", "data", "value", "fileid")
_THINK = re.compile(r"\s*<think>(.*?)(?:</think>\s*(.*)|\Z)", re.DOTALL)
_OPENS_TURNS = re.compile(r"""\s*(?:\[\s*)?\{\s*["'](?:role|from|content|value)["']""")
_NAMES_ROLE = re.compile(r"""["'](?:role|from)["']: ?["'](?:user|human|assistant|gpt)["']""")


@dataclass(slots=True)
class _Parts:
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    images: list[Shown] = field(default_factory=list)


def as_turns(value: Any) -> list[Any] | None:
    """The turns in a field that may also hold a text, or an answer that is JSON."""
    if isinstance(value, str):
        if not (_OPENS_TURNS.match(value) and _NAMES_ROLE.search(value) and value.rstrip()[-1] in "]}"):
            return None
        value = structure(value)
    turns = listed(value)
    return turns if any(map(_is_turn, turns)) else None


def read_turns(turns: Any, row: Fields, name: str) -> list[Message]:
    """The turns that `row` has in its field `name`."""
    if not isinstance(turns, list):
        raise Rejected(Reason.MALFORMED_CHAT, "the turns are not a list")
    if not all(isinstance(turn, dict) for turn in turns):
        raise Rejected(Reason.MALFORMED_CHAT, "a turn is not an object")
    return [message for turn in turns for message in _messages(row.inner(name, turn))]


def user_turn(text: str, images: Sequence[Shown] = ()) -> Message:
    text, inline = inline_images(text)
    if inline and images:
        raise Rejected(Reason.MALFORMED_CHAT, "a turn has both <img> tags and other images")
    message: Message = {"role": "user", "content": text}
    if inline or images:
        message["images"] = [*inline, *images]
    return message


def answer_turn(text: str, *thoughts: str) -> Message:
    message: Message = {"role": "assistant", "content": text}
    if think := _THINK.match(text):
        message["content"] = think[2] or ""
        thoughts = (*thoughts, think[1].strip())
    if thoughts and (reasoning := paragraphs(dict.fromkeys(thoughts))):
        message["reasoning_content"] = reasoning
    return message


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join([text for text in texts if text and not text.isspace()])


def role_of(turn: Any) -> Role | None:
    speaker = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    return _ROLES.get(plain_name(as_text(speaker)[:20]))


def _is_turn(value: Any) -> bool:
    return bool(role_of(value)) and not value.keys().isdisjoint(("content", "value", "text", "tool_calls"))


def _messages(turn: Fields) -> Iterator[Message]:
    speaker = plain_name(as_text(turn.take("role", "from")))
    if not speaker and turn.first(("human", "user")):  # One object for a question and its answer.
        yield user_turn(as_text(turn.take("human", "user")))
        answer = answer_turn(as_text(turn.take("assistant", "gpt", "bot")))
        yield _weighted(answer, [loss_weight(turn, 1.0)])
        return
    if speaker not in _ROLES:
        raise Rejected(Reason.MALFORMED_CHAT, "a turn's role is not system, user, assistant or tool")
    role, weight = _ROLES[speaker], loss_weight(turn, 1.0)
    parts = _Parts()
    if speaker in _CALLERS:
        parts.calls += _tool_calls(turn, "content", "value", "text")
    else:
        _add_parts(parts, parts.texts, turn, ("content", "value", "text"), weight)
    text = _with_marks(parts.texts) if parts.images else "\n".join(parts.texts)
    if parts.images and role != "user":
        raise needs_media(parts.images[0].value, USERS_ONLY)
    if role == "assistant":
        yield _answer(turn, text, parts, weight)
    elif parts.calls or parts.thoughts:
        raise Rejected(Reason.MALFORMED_CHAT, "reasoning or a tool call is in a turn that is no answer")
    yield from parts.results
    if role == "assistant" or (parts.results and not text):
        return
    if role == "tool":
        yield _tool_result(turn, text, "toolcallid")
    else:
        images = parts.images or _images_beside(turn, text)
        yield user_turn(text, images) if role == "user" else {"role": role, "content": text}


def _with_marks(texts: list[str]) -> str:
    """An image stands directly beside its text. Converted LLaVA data has both the part and the mark."""
    written = [text for text in texts if text != IMAGE_MARK]
    if any(IMAGE_MARK in text for text in written):
        return "\n".join(written)
    return "".join(("" if is_mark else "\n").join(run) for is_mark, run in groupby(texts, IMAGE_MARK.__eq__))


def _images_beside(turn: Fields, text: str) -> list[Shown]:
    """They are not taken, since the source may list their field under `ignore_columns`."""
    if (name := turn.first(IMAGE_FIELDS)) and names_media("image", turn.peek(name), text):
        return [Shown(turn.peek(name), turn.path_of(name))]
    return []


def _answer(turn: Fields, text: str, parts: _Parts, weight: float) -> Message:
    thoughts = ["\n".join(parts.thoughts)]
    for name in _REASONING:
        if name in turn.keys:
            pieces: list[str] = []
            _add_parts(parts, pieces, turn, (name,), weight, are_thoughts=True)
            thoughts.append("\n".join(pieces))
    message = answer_turn(text, *thoughts)
    if calls := turn.first(("toolcalls", "functioncall")):
        parts.calls += _tool_calls(turn, calls)
        parts.weights.append(weight)
    if parts.calls:
        message["tool_calls"] = parts.calls
    if detail := turn.first(("traindetail", "trainingdetail")):
        parts.weights = span_weights(listed(structure(turn.take(detail))), len(text))
    return _weighted(message, parts.weights or [weight])


def _weighted(message: Message, weights: list[float]) -> Message:
    if (weight := one_weight(weights)) != 1:
        message["weight"] = weight
    return message


def _add_parts(
    parts: _Parts,
    texts: list[str],
    turn: Fields,
    names: tuple[str, ...],
    weight: float,
    *,
    are_thoughts: bool = False,
) -> None:
    """Reads a field that holds a text or a list of typed parts. Plain text goes to `texts`."""
    content = turn.take(*names)
    if not isinstance(content, list) or not all(
        isinstance(part, dict) and "type" in part for part in content
    ):
        if text := as_text(content):
            texts.append(text)
            parts.weights.append(weight)
        return
    for given in content:
        part = turn.inner(turn.first(names) or "", given)
        kind = as_text(part.take("type"))
        parts.weights.append(loss_weight(part, weight))
        if kind in ("text", "input_text", "output_text"):
            texts.append(as_text(part.take("text", "value", "content")))
        elif kind in ("thinking", "reasoning"):
            (texts if are_thoughts else parts.thoughts).append(
                as_text(part.take(kind, "text", "value", "content"))
            )
        elif kind in ("tool_call", "tool_use"):
            parts.calls += _tool_calls(part, "value") if "value" in part.keys else [_tool_call(part)]
        elif kind == "tool_result":
            result = _Parts()
            _add_parts(result, result.texts, part, ("content", "value"), weight)
            if result.images:
                raise needs_media(result.images[0].value, USERS_ONLY)
            parts.results.append(_tool_result(part, "\n".join(result.texts), "tooluseid"))
        elif kind in ("image", "image_url", "input_image"):
            texts.append(IMAGE_MARK)
            parts.images.append(_image_part(part))
        elif KINDS.search(kind) and (kind.isalpha() or not is_empty(part.unused())):
            raise needs_media(given, f"tiertune does not read parts of the type {redact(kind):.40}")
        else:
            raise Rejected(Reason.MALFORMED_CHAT, "a content part is not text, reasoning or a tool's")


def _image_part(part: Fields) -> Shown:
    """One that holds nothing stands for an image of the row's own field: the next, or that at its `index`."""
    name, index = part.first(_IMAGE_IN_A_PART), part.take("index")
    return Shown(part.take(name)) if name else Shown(None, index=index if type(index) is int else None)


def _tool_result(result: Fields, text: str, id_name: str) -> Message:
    message: Message = {"role": "tool", "content": text}
    if (call_id := result.take(id_name)) is not None:
        message["tool_call_id"] = as_text(call_id)
    if (name := result.take("name")) is not None:
        message["name"] = as_text(name)
    return message


def _tool_calls(turn: Fields, *names: str) -> list[ToolCall]:
    calls = listed(structure(turn.take(*names)))
    if not all(isinstance(call, dict) for call in calls):
        raise Rejected(Reason.MALFORMED_CHAT, "a tool call names no function")
    return [_tool_call(turn.inner(turn.first(names) or "", call)) for call in calls]


def _tool_call(given: Fields) -> ToolCall:
    given.take("type")
    inner = given.take("function")
    function = given.inner("function", inner) if isinstance(inner, dict) else given
    if is_blank(name := function.take("name")):
        raise Rejected(Reason.MALFORMED_CHAT, "a tool call names no function")
    arguments = structure(function.take("arguments", "parameters", "args", "input"))
    if is_blank(arguments):
        arguments = {}
    if not isinstance(arguments, dict):
        raise Rejected(Reason.MALFORMED_CHAT, "a tool call's arguments are not an object")
    call: ToolCall = {"type": "function", "function": {"name": as_text(name), "arguments": arguments}}
    if (call_id := given.take("id")) is not None:
        call["id"] = as_text(call_id)
    return call
