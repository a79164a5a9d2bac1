"""What a teacher is asked, and what it answers, whether it is a server or runs here."""

from dataclasses import dataclass
from typing import Protocol

from tiertune.config.generation import Teacher
from tiertune.files import Json
from tiertune.records import Message

FINISHED = "stop"
CUT_OFF = "cut off at max_new_tokens"
TOO_LONG = "prompt too long for the teacher"
SERVER_ERROR = "the server fails on this request"
MAY_PASS = (TOO_LONG, SERVER_ERROR)
"""These say more about the server than about the request, so the next run asks again."""


@dataclass(frozen=True, slots=True)
class Question:
    """`schema` is None for free text, and empty for any JSON object."""

    messages: list[Message]
    seed: int
    schema: Json | None
    greedy: bool = False

    def for_model(self, teacher: Teacher) -> Json:
        sampling = teacher.sampling() | ({"temperature": 0.0} if self.greedy else {})
        return sampling | {"messages": self.messages, "seed": self.seed}


@dataclass(frozen=True, slots=True)
class Reply:
    """`finish` is `FINISHED`, or the reason to refuse it. `model` is the name that a server gave."""

    text: str
    finish: str
    reasoning: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    model: str | None = None


class Model(Protocol):
    async def answer(self, question: Question) -> Reply: ...

    async def close(self) -> None: ...
