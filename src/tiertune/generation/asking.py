"""A reply from the journal, or else from the model, within the caps."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from tiertune.errors import UserError
from tiertune.files import Json, sha256_json
from tiertune.generation.exchange import MAY_PASS, Model, Question, Reply
from tiertune.identity import key
from tiertune.jobs.forgotten import Marks
from tiertune.jobs.generation import Generate, model_id, weights_id
from tiertune.jobs.journal import STORED_ONLY, Journal, journal_path
from tiertune.jobs.models import FetchModel
from tiertune.urls import without_secrets

FORGOTTEN = Reply("", "forgotten")


class Stopped(UserError):
    """No new request is made. Those in flight are paid for, so their replies are still stored."""


@dataclass(frozen=True, slots=True)
class Exchange:
    id: str
    reply: Reply
    is_new: bool


class Budget:
    """The caps count the whole journal, so that running again spends no more.

    `tries` is how often a request is sent to a server that fails, if not as often as usual.
    """

    def __init__(self, job: Generate, journal: Journal, tries: int | None = None) -> None:
        self._generation, self._key, self._journal = job.generation, f"{job.config_key}.generate", journal
        self.tries, self.in_flight = tries, 0
        self.stopped: Stopped | None = None

    def refuse_if_spent(self) -> None:
        spent = {"max_requests": self._journal.requests + self.in_flight, "max_tokens": self._journal.tokens}
        for name, amount in spent.items():
            if (cap := getattr(self._generation, name)) and amount >= cap and not self.stopped:
                self.stopped = Stopped(f"{self._key}.{name}, {cap}, is reached. Raise it to go on.")
        if self.stopped:
            raise self.stopped


class Asker:
    """One of `Generation.teachers`. It is started only when a reply is missing."""

    def __init__(self, job: Generate, role: str, journal: Journal, budget: Budget, marks: Marks) -> None:
        self._job, self._journal, self._budget, self._marks = job, journal, budget, marks
        self._config_key = f"{job.config_key}.generate.{'judge.' * (role == 'judge')}teacher"
        self.teacher = job.generation.teachers[role]
        self._local = job.local_models().get(role)
        self.made_from = [_entered(self._local, journal)] if self._local else []
        self._places = asyncio.Semaphore(self.teacher.concurrency)

    async def ask(self, question: Question, made_from: Sequence[str], group: str | None) -> Exchange:
        request = question.for_model(self.teacher) | {"schema": question.schema}
        request |= {"model": self.made_from[0]} if self._local else {}
        entry_id = sha256_json(request)[:16]
        if self._marks and self._marks.receipt_for([key("id", entry_id)]):
            return Exchange(entry_id, FORGOTTEN, is_new=False)
        stored = None
        if entry := self._journal.get(entry_id):
            stored = Reply(**entry["reply"]) if "reply" in entry else FORGOTTEN
            if stored.finish not in MAY_PASS or os.environ.get(STORED_ONLY):
                return Exchange(entry_id, stored, is_new=False)
        if (reply := await self._new_reply(question)) == stored:
            return Exchange(entry_id, reply, is_new=False)
        origin: Json = {"id": entry_id, "from": [*made_from, *self.made_from], "group": group}
        origin["server"] = self.teacher.url and without_secrets(self.teacher.url)
        self._journal.add(origin | {"request": request, "reply": asdict(reply)})
        if self._job.generation.max_tokens and reply.text and not reply.completion_tokens:
            raise UserError(f"{self._config_key} counts no tokens. Use `max_requests`, not `max_tokens`.")
        return Exchange(entry_id, reply, is_new=True)

    async def close(self) -> None:
        if "_model" in vars(self):
            await self._model.close()

    async def _new_reply(self, question: Question) -> Reply:
        if os.environ.get(STORED_ONLY):
            raise UserError(f"A reply is missing from {journal_path(self._job.name)}, and none is asked for.")
        async with self._places:
            self._budget.refuse_if_spent()
            self._budget.in_flight += 1
            try:
                return await self._model.answer(question)
            finally:
                self._budget.in_flight -= 1

    @cached_property
    def _model(self) -> Model:
        if self._local:
            from tiertune.generation.local import LocalModel

            return LocalModel(self.teacher, self._local)
        from tiertune.generation.server import TRIES, Server

        generation, tries = self._job.generation, self._budget.tries or TRIES
        has_rows = generation.examples or generation.variables_path or generation.judge
        return Server(self.teacher, self._config_key, may_quote=not has_rows, tries=tries)


def _entered(model: FetchModel, journal: Journal) -> str:
    """Its id. The journal says which weights that stands for, since they may have learnt a user's rows."""
    fetched = model.receipt.request
    if (name := model_id(fetched)) not in journal:
        files = (fetched.found["files"] | fetched.inputs).items()
        weights = {weights_id(digest) for file, digest in files if file.endswith(".safetensors")}
        journal.add({"id": name, "from": sorted(weights)})
    return name
