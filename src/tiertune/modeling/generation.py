"""Answers from a model: greedy or by beam search, in batches that give what one prompt at a time would."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from transformers import GenerationConfig

from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.modeling.architecture import Model, unwrapped

log = logging.getLogger(__name__)

_BATCH_SIZE = 64
_CPU_BATCH_TOKENS = 2**13
_GPU_BATCH_TOKENS = 2**16


@dataclass(frozen=True, slots=True)
class Completion:
    """The new tokens, without the stop token. `stopped` is false where the limit cut them off."""

    token_ids: list[int]
    stopped: bool


def generate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    encoding: Encoding,
    *,
    max_new_tokens: int,
    num_beams: int = 1,
    batch_size: int = _BATCH_SIZE,
    advance: Callable[[int], None] = lambda count: None,
    streamer: object = None,
) -> list[Completion]:
    """One completion for each prompt, in their order. `advance` is told how many a batch finished."""
    model = unwrapped(
        model
    )  # PEFT's layers sit inside the model that it wraps, so the adapter still applies.
    budget = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
    waiting = sorted(range(len(prompts)), key=lambda position: -len(prompts[position]))
    done: dict[int, Completion] = {}
    with torch.inference_mode(), _plain_search(model, encoding, max_new_tokens, num_beams):
        while waiting:
            widest = (len(prompts[waiting[0]]) + max_new_tokens) * num_beams
            batch = waiting[: max(1, min(batch_size, budget // widest))]
            try:
                completions = _complete(model, [prompts[position] for position in batch], encoding, streamer)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                budget = widest * (len(batch) // 2)
                log.warning("Out of memory while generating %d answers at once; trying half.", len(batch))
                continue
            done.update(zip(batch, completions, strict=True))
            waiting = waiting[len(batch) :]
            advance(len(batch))
    return [done[position] for position in range(len(prompts))]


@contextmanager
def _plain_search(model: Model, encoding: Encoding, max_new_tokens: int, num_beams: int) -> Iterator[None]:
    """`generate` fills what it is not told from the model's own settings, penalties and sampling included."""
    published = model.generation_config
    model.generation_config = GenerationConfig(
        do_sample=False,
        num_beams=num_beams,
        max_new_tokens=max_new_tokens,
        use_cache=True,
        pad_token_id=encoding.pad_token_id,
        eos_token_id=encoding.stop_token_ids,
        decoder_start_token_id=getattr(model.config, "decoder_start_token_id", None),
    )
    try:
        yield
    finally:
        model.generation_config = published


def _complete(
    model: Model, prompts: Sequence[Sequence[int]], encoding: Encoding, streamer: object
) -> list[Completion]:
    width, has_encoder = max(map(len, prompts)), model.config.is_encoder_decoder
    input_ids = torch.full((len(prompts), width), encoding.pad_token_id)
    attention_mask = torch.zeros_like(input_ids)
    for row, prompt in enumerate(prompts):
        # A decoder goes on from its last position, so its padding has to come first.
        columns = slice(len(prompt)) if has_encoder else slice(width - len(prompt), width)
        input_ids[row, columns] = torch.tensor(prompt)
        attention_mask[row, columns] = 1
    output = model.generate(
        input_ids=input_ids.to(model.device),
        attention_mask=attention_mask.to(model.device),
        logits_processor=[_refuse_unless_finite],
        streamer=streamer,
    )
    return [_until_stop(new, encoding) for new in output[:, 1 if has_encoder else width :].tolist()]


def _refuse_unless_finite(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """The search would take NaN for the likeliest token, and answer with it. Minus infinity only bars one."""
    if not logits.amax(-1).isfinite().all():
        raise UserError(
            "The model's logits are not finite, so it has no answer. Try `precision: fp32`, or train again."
        )
    return logits


def _until_stop(token_ids: list[int], encoding: Encoding) -> Completion:
    for position, token in enumerate(token_ids):
        if token in encoding.stop_token_ids:
            return Completion(token_ids[:position], stopped=True)
    return Completion(token_ids, stopped=False)
