"""Preference pairs: a conversation that ends in the better answer, and the worse answer beside it."""

import re
from collections import Counter
from collections.abc import Collection
from os.path import commonprefix

from tiertune.data.conversations import conversation
from tiertune.data.fields import as_text, first_of, plain_name
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.turns import answer_turn, as_turns, read_turns, user_turn
from tiertune.data.usage import Fields
from tiertune.data.verdicts import verdict
from tiertune.records import Message

ANSWERS = ("completion", "response", "answer", "output")
CHOSEN = ("chosen", "chosenmessages", "chosenresponse", "preferredoutput", "responsej")
REJECTED = ("rejected", "rejectedmessages", "rejectedresponse", "nonpreferredoutput", "responsek")
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")


def chosen_field(row: Fields, names: Collection[str]) -> str | None:
    name = first_of(CHOSEN, names)
    return name if name and _holds_answer(row, name, row.first(REJECTED)) else None


def rejected_field(row: Fields) -> str | None:
    name = row.first(REJECTED)
    return name if name and _holds_answer(row, name, row.first(CHOSEN)) else None


def _holds_answer(row: Fields, name: str, other_side: str | None) -> bool:
    """Not `chosen: true` beside an answer, nor `chosen: B`, which points to one."""
    value = row.peek(name)
    if name not in ("chosen", "rejected") or isinstance(value, list | dict):
        return True
    text = as_text(value)
    if not other_side:
        return verdict(text, name) is None and len(text) != 1 and plain_name(text[:40]) not in row.keys
    sides = (text, as_text(row.peek(other_side)))
    answer = row.first(ANSWERS)
    return not answer or as_text(row.peek(answer)) in sides or any(verdict(it, name) is None for it in sides)


def side(row: Fields, name: str) -> list[Message]:
    """One side of a pair: its answer alone, or the whole conversation."""
    value = row.peek(name)
    if turns := as_turns(value):
        return read_turns(turns, row, name)
    text = as_text(value)
    if text.lstrip().startswith("Human:") and "\n\nAssistant:" in text:
        parts = _SPEAKER.split(text.lstrip())
        said = zip(parts[1::2], parts[2::2], strict=True)
        return [user_turn(words) if who == "Human" else answer_turn(words) for who, words in said]
    return [answer_turn(text)]


def is_whole(turns: list[Message]) -> bool:
    return bool(turns) and turns[0]["role"] in ("system", "user")


def split_at_difference(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Two texts with no prompt beside them: the words that they start with are the prompt."""
    shared = commonprefix([chosen, rejected])  # noqa: RUF071
    end = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return chosen[:end], chosen[end:], rejected[end:]


def without_answer(turns: list[Message], answers: list[list[Message]]) -> list[Message]:
    """The turns that a pair's answers follow. A chat may repeat one of them as its own last turn."""
    if not turns or turns[-1]["role"] != "assistant":
        return turns
    if turns[-1:] not in answers:
        raise Rejected(Reason.MALFORMED_CHAT, "it ends in an answer that is neither chosen nor rejected")
    return turns[:-1]


def in_place_of_answer(turns: list[Message], other: list[Message]) -> list[Message]:
    """The conversation with `other` in place of all that follows its last question."""
    if is_whole(other):
        return other
    return turns[: max(at for at, turn in enumerate(turns) if turn["role"] == "user") + 1] + other


def worse_answer(messages: list[Message], turns: list[Message]) -> Message | None:
    """The last of `turns`, if all before it are those of `messages`."""
    try:
        *earlier, last = conversation(turns, Counter())
    except Rejected:
        return None
    return last if earlier == messages[:-1] else None
