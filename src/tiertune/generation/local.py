"""A teacher that runs here. Requests that wait together are a batch, and each has its own seed."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import torch
from peft import PeftModel

from tiertune.config.generation import Teacher
from tiertune.config.start_folders import recorded_settings
from tiertune.errors import UserError
from tiertune.files import read_json
from tiertune.generation.exchange import CUT_OFF, FINISHED, TOO_LONG, Question, Reply
from tiertune.jobs.models import FetchModel
from tiertune.modeling.architecture import Model
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.experts import use_shared_experts
from tiertune.modeling.generation import generate
from tiertune.modeling.loading import load_base
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.modeling.sampling import Sampling
from tiertune.tokens.base_model import describe_encoding, last_position, load_prompts

_QUIET_TURNS = 8
"""Of the event loop, in which the replies to one batch have led to all the requests of the next."""


class _Waiting(NamedTuple):
    prompt: list[int]
    question: Question
    reply: asyncio.Future[Reply]


class LocalModel:
    def __init__(self, teacher: Teacher, job: FetchModel) -> None:
        self._teacher, self._base, self._adapter = teacher, job.model_folder, job.adapter_folder
        published = recorded_settings(self._adapter or self._base)
        if published.get("task") == "classification":
            raise UserError(f"{teacher.model} is a classifier, and a teacher must write text.")
        has_encoder = read_json(self._base / "config.json").get("is_encoder_decoder")
        self._tier = job.tier.model_copy(
            update={"task": "seq2seq" if has_encoder else "chat", "thinking": published.get("thinking")}
        )
        self._runtime = choose_runtime(self._tier)
        if published:
            self._prompts = Prompts.load(self._adapter or self._base, self._tier)
        else:
            self._prompts = load_prompts(self._base, self._tier)
        self._encoding = describe_encoding(self._base, self._prompts, [])
        if self._adapter and published:
            size = job.start_metadata().get("vocabulary_size")
            self._encoding = replace(self._encoding, vocabulary_size=size)
        self._room = (last_position(self._base) or inf) - teacher.max_new_tokens
        self._waiting: list[_Waiting] = []
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, question: Question) -> Reply:
        try:
            prompt = self._prompts.ids(question.messages)
        except Unencodable:
            return Reply("", "the teacher's template cannot take the prompt")
        if len(prompt) > self._room:
            return Reply("", TOO_LONG)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(prompt, question, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await reply

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()

    async def _work(self) -> None:
        while self._waiting:
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)
            greedy = self._waiting[0].question.greedy
            batch = [one for one in self._waiting if one.question.greedy == greedy]
            self._waiting = [one for one in self._waiting if one.question.greedy != greedy]
            futures = [one.reply for one in batch]
            try:
                replies = await asyncio.to_thread(self._replies, batch)
            except Exception as error:
                for future in (future for future in futures if not future.done()):
                    future.set_exception(error)
            else:
                for future, reply in zip(futures, replies, strict=True):
                    if not future.done():
                        future.set_result(reply)

    def _replies(self, batch: Sequence[_Waiting]) -> list[Reply]:
        teacher, model, prompts = self._teacher, self._model, [one.prompt for one in batch]
        sampling = Sampling(teacher.temperature, teacher.top_p, [one.question.seed for one in batch])
        torch.set_num_threads(self._runtime.threads)
        with self._runtime.autocast():
            completions = generate(
                model,
                prompts,
                self._encoding,
                max_new_tokens=teacher.max_new_tokens,
                batch_size=len(prompts),
                sampling=sampling if teacher.temperature and not batch[0].question.greedy else None,
            )
        replies = []
        for prompt, written in zip(prompts, completions, strict=True):
            turn = self._prompts.reply(prompt, written.token_ids, self._encoding.stop_token_ids)
            finish, reasoning = FINISHED if written.stopped else CUT_OFF, turn.get("reasoning_content", "")
            replies.append(Reply(turn["content"], finish, reasoning, len(prompt), len(written.token_ids)))
        return replies

    @cached_property
    def _model(self) -> Model:
        model = load_base(self._base, self._tier, self._runtime, self._encoding)
        if self._adapter:
            model = use_shared_experts(PeftModel.from_pretrained(model, self._adapter))
        return model.eval()
