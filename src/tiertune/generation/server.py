"""A teacher behind an OpenAI-compatible server.

It is asked through aiohttp, since httpx's pool spends milliseconds on each request when dozens are in flight.
"""

import asyncio
import json
import logging
import os
import random
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import aiohttp
from dotenv import dotenv_values

from tiertune.chain.retries import LONGEST_WAIT_SECONDS, asked_seconds
from tiertune.config.generation import Teacher
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.generation.exchange import CUT_OFF, FINISHED, SERVER_ERROR, TOO_LONG, Question, Reply
from tiertune.urls import without_secrets

log = logging.getLogger(__name__)

TRIES = 10
"""Of one request, while no other is answered either. Their waits come to about three minutes."""
FIRST_WAIT_SECONDS = 0.5

_TRIES_AMONG_ANSWERS = 50
_TRIES_TO_CONNECT = 3
_LONGEST_BACK_OFF_SECONDS = 60
_SHORTEST_KEY = 16
"""A shorter one, such as vLLM's `EMPTY`, may be a word of a reply."""
_FINISHES = {"length": CUT_OFF, "content_filter": "filtered by the server", "abort": "aborted by the server"}
_FORMATS = ("json_schema", "json_object", None)
_TOO_LONG = re.compile(r"(?i)context[ _](length|size|window)|prompt is too long|maximum model length")


class _MayPass(Exception):
    def __init__(self, cause: str, status: int | None = None, asked_seconds: float = 0) -> None:
        super().__init__(cause)
        self.status, self.asked_seconds = status, asked_seconds


class Server:
    """`may_quote` allows its error messages into ours. They can repeat the prompt."""

    def __init__(self, teacher: Teacher, config_key: str, *, may_quote: bool, tries: int = TRIES) -> None:
        self._teacher, self._config_key, self._may_quote, self._tries = teacher, config_key, may_quote, tries
        parts = urlsplit(teacher.url or "")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url, self._shown = parts._replace(path=path).geturl(), without_secrets(teacher.url or "")
        self._key = "" if parts.username else _api_key(teacher.api_key_env)
        secrets = (self._key, parts.password, *(value for _, value in parse_qsl(parts.query)))
        self._secrets = list(filter(None, secrets))
        self._format, self._limit_name = 0, "max_tokens"
        self._answered, self._has_connected = 0, False
        self._told: set[str] = set()

    async def answer(self, question: Question) -> Reply:
        failures_in_silence, answered, is_well = 0, self._answered, False
        for tries in count(1):
            try:
                return await self._negotiated(question)
            except _MayPass as failure:
                failures_in_silence = failures_in_silence + 1 if answered == self._answered else 1
                answered = self._answered
                if failure.status == 500 and tries >= self._tries:
                    if is_well:
                        return Reply("", SERVER_ERROR)
                    if is_well := await self._takes_others(question):
                        continue  # It may only just have recovered.
                allowed = self._tries if self._has_connected else min(self._tries, _TRIES_TO_CONNECT)
                is_hopeless = failures_in_silence >= allowed or tries >= _TRIES_AMONG_ANSWERS
                if is_hopeless or failure.asked_seconds > LONGEST_WAIT_SECONDS:
                    raise self._error(f"{failure}, on try {tries}. Run again when it is well") from None
                if str(failure) not in self._told:
                    self._told.add(str(failure))
                    log.warning("%s: %s. Such requests are sent again.", self._shown, failure)
                back_off = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_BACK_OFF_SECONDS)
                await asyncio.sleep(failure.asked_seconds + back_off * random.uniform(0.5, 1))
        raise AssertionError

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self._teacher.timeout_seconds),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            # A proxy would take the rows off this machine.
            trust_env=not self._teacher.is_on_this_machine,
        )

    async def _negotiated(self, question: Question) -> Reply:
        """Servers differ in what they take. What one has answered to is kept for the next request."""
        form, limit_name = max(self._format, question.schema == {}), self._limit_name
        while True:
            status, text = await self._post(self._body(question, _FORMATS[form], limit_name))
            if status == 200:
                break
            if status == 413 or (status in (400, 422) and _TOO_LONG.search(text)):
                return Reply("", TOO_LONG)
            if status == 400 and "max_completion_tokens" in text and limit_name == "max_tokens":
                limit_name = "max_completion_tokens"
            elif status in (400, 422, 501) and question.schema is not None and _FORMATS[form]:
                form += 1
            elif status in (400, 422) and await self._takes_others(question):
                return Reply("", SERVER_ERROR)
            else:
                raise self._refusal(status, text)
        reply = _reply(text)
        if form > max(self._format, question.schema == {}):
            self._format = form
            log.warning("%s takes no %s, so replies are only checked.", self._shown, _FORMATS[form - 1])
        self._answered, self._limit_name = self._answered + 1, limit_name
        return reply

    async def _takes_others(self, question: Question) -> bool:
        """Whether it answers this request with other words in it. One prompt must not end a run of days."""
        messages = [turn | {"content": "Say OK."} for turn in question.messages]
        plain = replace(question, messages=messages)
        with suppress(_MayPass):
            return (await self._post(self._body(plain, None, self._limit_name)))[0] == 200
        return False

    def _body(self, question: Question, form: str | None, limit_name: str) -> Json:
        body = question.for_model(self._teacher)
        body[limit_name] = body.pop("max_new_tokens")
        if form and question.schema is not None:
            schema = {form: {"name": "row", "schema": question.schema}} if form == "json_schema" else {}
            body["response_format"] = {"type": form} | schema
        return body

    async def _post(self, body: Json) -> tuple[int, str]:
        try:
            # A redirect could lead off this machine too.
            async with self._session.post(self._url, json=body, allow_redirects=False) as response:
                self._has_connected = True
                status, text = response.status, (await response.read()).decode(errors="replace")
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
            raise self._error(f"its address or certificate is at fault ({type(error).__name__})") from None
        except aiohttp.ClientConnectorError:
            raise _MayPass("it cannot be reached") from None
        except TimeoutError:
            self._has_connected = True
            raise _MayPass(f"no reply came in `timeout_seconds`, {self._teacher.timeout_seconds:g}") from None
        except aiohttp.ClientError:
            self._has_connected = True
            raise _MayPass("the connection broke") from None
        if status in (408, 429) or (status >= 500 and status != 501):
            wait = asked_seconds(response.headers.get("Retry-After", ""))
            raise _MayPass(f"it answered {status}", status, wait)
        for secret in self._secrets:
            text = text.replace(secret, "[key]") if status != 200 or len(secret) >= _SHORTEST_KEY else text
        return status, text

    def _refusal(self, status: int, text: str) -> UserError:
        if status in (401, 403):
            name = self._teacher.api_key_env
            return self._error(f"it answered {status}. Set {name} to its key, in the environment or .env")
        said = " ".join(text.split())[:300]
        return self._error(
            f"it answered {status}{f' ({said})' if self._may_quote and said else ''}. Check `model`, and "
            "`url`, which usually ends in /v1"
        )

    def _error(self, problem: str) -> UserError:
        return UserError(f"{self._config_key}: asking {self._shown} failed: {problem}.")


def _reply(text: str) -> Reply:
    try:
        body = json.loads(text)
        choice, usage = body["choices"][0], body.get("usage") or {}
        message = choice["message"]
        reply = Reply(
            text=message.get("content") or "",
            finish=_FINISHES.get(choice.get("finish_reason"), FINISHED),
            reasoning=message.get("reasoning_content") or message.get("reasoning") or "",
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            completion_tokens=int(usage.get("completion_tokens") or 0),
            model=body.get("model"),
        )
        "".join([reply.text, reply.reasoning, reply.model or ""]).encode()
    except UnicodeEncodeError:
        return Reply("", "invalid Unicode", "", reply.prompt_tokens, reply.completion_tokens)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _MayPass("its answer is no chat completion") from None
    return reply


def _api_key(name: str) -> str:
    key = (os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{name} holds a character that no key has. Copy the key again.")
    return key
