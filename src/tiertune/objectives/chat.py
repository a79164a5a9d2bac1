"""A conversation to examples, in which each answer follows exactly the tokens it will follow at inference."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tiertune.examples import IGNORED, Example
from tiertune.files import Json
from tiertune.modeling.prompts import TOOL_OUTPUT, Prompts, Unencodable
from tiertune.modeling.prompts.template import Turn, spellings
from tiertune.modeling.prompts.text import Ids
from tiertune.objectives.base import Decode, Objective, Segment
from tiertune.records import Message, Record

Weights = NDArray[np.float32]


class Chat(Objective):
    def examples(self, record: Record, prompts: Prompts) -> list[Example]:
        return chat_examples(record, prompts, self.tier.train_on)

    def segments(self, example: Example, decode: Decode) -> list[Segment]:
        ids, segments, end, shown = example.input_ids.tolist(), [], 0, 0
        for trained, run in groupby((example.labels != IGNORED).tolist()):
            # A run decoded alone would lose its leading space, or start inside a character.
            end += len(list(run))
            text = decode(ids[:end])
            text = text.rstrip("\ufffd") if end < len(ids) else text
            segments.append(Segment(text[shown:], trained))
            shown = len(text)
        return segments

    def excess(self, example: Example) -> str | None:
        excess = super().excess(example)
        return f"{excess} (`max_image_pixels` shortens images)" if excess and example.images else excess

    def excerpt(self, example: Example, length: int) -> Example:
        """Its start, which others may share, its first image, and the tokens up to its last trained one."""
        end = int(np.flatnonzero(example.labels != IGNORED)[-1]) + 1
        head, tail = length // 4, end - length + length // 4
        if shown := [image for image in example.images if image.end <= end]:
            first, tail = shown[0], max(tail, shown[-1].end)
            return _part(example, np.r_[: min(head, first.start), first.start : first.end, tail:end])
        return _part(example, np.r_[:head, tail:end] if end > length else np.arange(end))

    def cut(self, example: Example, record: Record, prompts: Prompts) -> Example:
        """A cut answer gets no stop token, which would teach the model to stop in mid-sentence."""
        limit = min(self.tier.max_seq_length, len(example.input_ids))
        end = next((image.start for image in example.images if image.start < limit < image.end), limit)
        return _part(example, np.arange(end))


OBJECTIVE = Chat


def chat_examples(record: Record, prompts: Prompts, train_on: str) -> list[Example]:
    """One example, or one more for each answer whose prompt does not continue the tokens so far."""
    if record.messages is None:
        return [_text_example(record, prompts)]
    messages, tools = prompts.prepare(record.messages, record.images or ()), prompts.text.escape(record.tools)
    sequences: list[tuple[Ids, Weights]] = []
    for at in _answers(messages, train_on):
        turn = prompts.template.turn(messages[:at], messages[at], tools)
        prompt = prompts.text.remembered_ids(turn.prompt)
        completion = prompts.text.ids_after(turn.completion, turn.prompt)
        weights = np.zeros(len(prompt) + len(completion), np.float32)
        if train_on == "all":
            weights[: len(prompt)] = _prompt_weights(len(prompt), turn, messages[:at], tools, prompts)
        weights[len(prompt) :] = _answer_weights(turn, messages[at], prompts) * messages[at].get("weight", 1)
        if sequences:
            earlier, earlier_weights = sequences[-1]
            shared = _shared_length(earlier, prompt)
            if shared == len(earlier):
                weights[:shared] = earlier_weights
                sequences.pop()
            else:
                weights[:shared] = 0  # Under `train_on: all`, the earlier example trains these.
        sequences.append((np.concatenate([prompt, completion]), weights))
    if record.images:
        return [_with_images(record, ids, weights, prompts) for ids, weights in sequences]
    return [_example(record.id, ids, weights) for ids, weights in sequences]


def _with_images(record: Record, ids: Ids, weights: Weights, prompts: Prompts) -> Example:
    ids, repeats, images = prompts.image_tokens().expand(ids, record.images or ())
    weights = np.repeat(weights, repeats)
    for image in images:
        weights[image.start : image.end] = 0
    return replace(_example(record.id, ids, weights), images=images)


def _answers(messages: Sequence[Message], train_on: str) -> list[int]:
    """The positions of the answers to train on. A greeting before any question answers nothing."""
    roles = [message["role"] for message in messages]
    asked = roles.index("user") if "user" in roles else len(roles)
    answers = [at for at in range(asked, len(roles)) if roles[at] == "assistant"]
    answers = [at for at in answers if messages[at].get("weight", 1)]
    if not answers:
        raise Unencodable("it has no question with an answer")
    return answers[-1:] if train_on == "last_response" else answers


def _prompt_weights(
    length: int, turn: Turn, history: Sequence[Message], tools: list[Json] | None, prompts: Prompts
) -> Weights:
    outputs = {
        form for message in history if message["role"] == "tool" for form in spellings(message["content"])
    }
    patterns = [TOOL_OUTPUT, *(re.compile(re.escape(output)) for output in outputs if output)]
    spans = [(range(*match.span()), 0.0) for pattern in patterns for match in pattern.finditer(turn.prompt)]
    spans += [
        (prompts.template.span(turn, history, at, tools), message["weight"])
        for at, message in enumerate(history)
        if "weight" in message
    ]
    weights = np.ones(length, np.float32)
    if spans:
        _scale(weights, prompts.text.located(turn.prompt)[1], spans)
    return weights


def _answer_weights(turn: Turn, answer: Message, prompts: Prompts) -> Weights | float:
    parts = prompts.settings.loss_weights
    outputs = [(range(*match.span()), 0.0) for match in TOOL_OUTPUT.finditer(turn.completion)]
    if not outputs and parts.reasoning == parts.answer == parts.tool_calls:
        return parts.answer
    ends = prompts.text.located(turn.completion, after=turn.prompt)[1]
    weights = np.full(len(ends), parts.answer, np.float32)
    if answer.get("tool_calls"):
        weights[bisect_right(ends, turn.content_end) :] = parts.tool_calls
    if turn.reasoning_end:
        weights[: bisect_right(ends, turn.reasoning_end)] = parts.reasoning
    _scale(weights, ends, outputs)
    return weights


def _scale(weights: Weights, ends: list[int], spans: Iterable[tuple[range, float]]) -> None:
    """Every token that overlaps a span."""
    for span, factor in spans:
        if span:
            last = bisect_right(ends, span.stop - 1)
            # The bytes of one character can be several tokens, which all end at the same place.
            stop = bisect_right(ends, ends[last]) if last < len(ends) else last
            weights[bisect_right(ends, span.start) : stop] *= factor


def _shared_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def _text_example(record: Record, prompts: Prompts) -> Example:
    ids = prompts.text.ids(prompts.text.escape(record.text or ""), framed=True)
    if ids[-1:] != [prompts.text.eos_id]:
        ids.append(prompts.text.eos_id)
    return _example(record.id, np.array(ids, np.int32), np.ones(len(ids), np.float32))


def _part(example: Example, kept: NDArray[np.int64]) -> Example:
    """`kept` is in order, and has all of an image's tokens or none."""
    trained, scores = example.labels != IGNORED, example.scores
    if scores is not None:
        scores = scores[(np.cumsum(trained) - 1)[kept][trained[kept]]]
    moved = ((image, np.searchsorted(kept, [image.start, image.end]).tolist()) for image in example.images)
    images = tuple(replace(image, start=start, end=end) for image, (start, end) in moved if end > start)
    ids, labels, weights = example.input_ids[kept], example.labels[kept], example.weights[kept]
    return Example(example.id, ids, labels, weights, scores, images)


def _example(name: str, input_ids: Ids, weights: Weights) -> Example:
    weights[0] = 0  # Nothing comes before the first token to predict it from.
    return Example(name, input_ids, np.where(weights > 0, input_ids, np.int32(IGNORED)), weights)
