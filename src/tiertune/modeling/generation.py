"""A model's answers, greedy, sampled or by beam search, in batches that give what each prompt alone would."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from transformers import GenerationConfig

from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.modeling.architecture import Model, unwrapped
from tiertune.modeling.prompts import images_of
from tiertune.modeling.sampling import Sampling
from tiertune.modeling.shared_start import shared_start
from tiertune.modeling.vision import require_images, with_images

log = logging.getLogger(__name__)

NOT_FINITE = "The model's logits are not finite, so it has no answer. Try `precision: fp32`, or train again."
BATCH_SIZE = 64
_CPU_BATCH_TOKENS = 2**13
_GPU_BATCH_TOKENS = 2**16


@dataclass(frozen=True, slots=True)
class Completion:
    """The new tokens, without the stop token. `stopped` is false where the limit cut them off."""

    token_ids: list[int]
    stopped: bool
    probability: float = field(compare=False)
    """That the model, sampled freely, writes exactly these tokens and then that stop token, if any.

    It is 1 under `sampling`, which leaves the search no choice."""


def generate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    encoding: Encoding,
    *,
    max_new_tokens: int,
    num_beams: int = 1,
    batch_size: int = BATCH_SIZE,
    advance: Callable[[int], None] = lambda count: None,
    streamer: object = None,
    sampling: Sampling | None = None,
) -> list[Completion]:
    """One completion for each prompt, in their order. `advance` is told how many a batch finished."""
    model = unwrapped(
        model
    )  # PEFT's layers sit inside the model that it wraps, so the adapter still applies.
    budget = batch_tokens(model.device)
    waiting = sorted(range(len(prompts)), key=lambda position: -len(prompts[position]))
    done: dict[int, Completion] = {}
    with torch.inference_mode(), _plain_search(model, encoding, max_new_tokens, num_beams):
        while waiting:
            widest = (len(prompts[waiting[0]]) + max_new_tokens) * num_beams
            batch = waiting[: max(1, min(batch_size, budget // widest))]
            try:
                asked, draw = (
                    [prompts[position] for position in batch],
                    sampling and sampling.processor(batch),
                )
                completions = _complete(model, asked, encoding, streamer, draw)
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


def batch_tokens(device: torch.device) -> int:
    """The most that a batch holds, with its padding, its new tokens and all its beams."""
    return _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS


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
    model: Model, prompts: Sequence[Sequence[int]], encoding: Encoding, streamer: object, draw: object
) -> list[Completion]:
    width, has_encoder = max(map(len, prompts)), model.config.is_encoder_decoder
    input_ids = torch.full((len(prompts), width), encoding.pad_token_id)
    attention_mask = torch.zeros_like(input_ids)
    for row, prompt in enumerate(prompts):
        # A decoder goes on from its last position, so its padding has to come first.
        columns = slice(len(prompt)) if has_encoder else slice(width - len(prompt), width)
        input_ids[row, columns] = torch.tensor(prompt)
        attention_mask[row, columns] = 1
    chances = _Chances(model.generation_config.num_beams, encoding, 1 if has_encoder else width)
    cache = shared_start(model, prompts)
    output = model.generate(
        **_inputs(model, prompts, input_ids.to(model.device), attention_mask.to(model.device)),
        logits_processor=[_refuse_unless_finite, *filter(None, [draw]), chances],
        streamer=streamer,
        **({"past_key_values": cache} if cache else {}),
    )
    return [chances.completion(row, new) for row, new in enumerate(output[:, chances.start :].tolist())]


def _inputs(
    model: Model, prompts: Sequence[Sequence[int]], input_ids: torch.Tensor, attention_mask: torch.Tensor
) -> dict[str, torch.Tensor]:
    """Given ids and embeddings, the search reads the embeddings first and then extends the ids."""
    inputs, width = {"input_ids": input_ids, "attention_mask": attention_mask}, input_ids.shape[1]
    for prompt in prompts:
        require_images(model, prompt, images_of(prompt))
    if not any(map(images_of, prompts)):
        return inputs
    rows = [((row + 1) * width - len(each), each, images_of(each)) for row, each in enumerate(prompts)]
    positions = (attention_mask.cumsum(1) - 1).clamp(min=0)
    return inputs | with_images(model, inputs | {"position_ids": positions}, rows)


def _refuse_unless_finite(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """The search would take NaN for the likeliest token, and answer with it. Minus infinity only bars one."""
    if not logits.amax(-1).isfinite().all():
        raise UserError(NOT_FINITE)
    return logits


@dataclass
class _Chances:
    """Notes the log-probabilities of the tokens that the search may take. All logits would not fit."""

    num_beams: int
    encoding: Encoding
    start: int
    """The position of the first new token."""
    _after: dict[tuple[int, int], dict[int, float]] = field(default_factory=dict)

    def __call__(self, sequences: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        candidates = min(self.num_beams * max(2, 1 + len(self.encoding.stop_token_ids)), logits.shape[1])
        values, tokens = (part.tolist() for part in logits.log_softmax(1).topk(candidates))
        for beam, written in enumerate(sequences[:, self.start :].tolist()):
            place = beam // self.num_beams, hash(tuple(written))
            # A beam search starts with copies of one beam, and goes on from the first.
            self._after.setdefault(place, dict(zip(tokens[beam], values[beam], strict=True)))
        return logits

    def completion(self, row: int, new: list[int]) -> Completion:
        end = next((at for at, token in enumerate(new) if token in self.encoding.stop_token_ids), len(new))
        total = 0.0
        for position, token in enumerate(new[: end + 1]):
            noted = self._after[row, hash(tuple(new[:position]))]
            total += noted.get(token, min(noted.values()))  # A token that was not noted tied with the last.
        return Completion(new[:end], end < len(new), math.exp(total))
