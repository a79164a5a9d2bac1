"""What one forward pass tells beyond the loss: the likeliest label, and whether a text is known by heart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tiertune.examples import IGNORED, Encoding, Example
from tiertune.modeling.architecture import Model, unwrapped
from tiertune.modeling.criterion import Score
from tiertune.modeling.device import Runtime
from tiertune.modeling.prompts import Prompt, images_of
from tiertune.modeling.vision import model_inputs
from tiertune.modeling.workers import in_order, safe_workers
from tiertune.pools import Item, Result

_CPU_PASS_TOKENS = 2**9
_GPU_PASS_TOKENS = 2**13
_RECITED_TOKENS = 32
MIN_ANSWER_TOKENS = 32
"""Half of a shorter answer is too easily right by habit to count as recited."""


_Pass = tuple[list[int], dict[int, Tensor]]
"""A decoder's tokens, and its log-probabilities at some of their positions."""


class Choice(NamedTuple):
    number: int
    probability: float
    """Given that the answer is one of the choices."""


@dataclass(frozen=True)
class Reader:
    model: Model
    encoding: Encoding
    runtime: Runtime

    def each(self, work: Callable[[Item], Result], items: Iterable[Item], longest: int) -> Iterator[Result]:
        if self.runtime.on_gpu:
            return map(work, items)
        return in_order(work, items, safe_workers(self.model, longest, self.runtime.threads))

    def class_logits(self, prompts: Sequence[list[int]]) -> Iterator[dict[int, Tensor]]:
        """A classifier's outputs by position, a pass at a time. Only prompts of one length share a pass."""
        by_length: defaultdict[int, list[int]] = defaultdict(list)
        for position, prompt in enumerate(prompts):
            by_length[len(prompt)].append(position)
        budget, passes = _GPU_PASS_TOKENS if self.runtime.on_gpu else _CPU_PASS_TOKENS, []
        for length, positions in sorted(by_length.items(), reverse=True):
            size = max(1, budget // length)
            passes += [positions[start : start + size] for start in range(0, len(positions), size)]

        def read(positions: list[int]) -> dict[int, Tensor]:
            logits = self._logits(input_ids=self._batch(*(prompts[position] for position in positions)))
            return dict(zip(positions, logits.cpu(), strict=True))

        return self.each(read, passes, max(by_length, default=0))

    def choose(
        self, example: Example, prompt: list[int], choices: Sequence[list[int]]
    ) -> tuple[Score, Choice]:
        """The example's score, and what `weigh` gives.

        Where the choices differ only in their last token, and the example's answer starts as they do,
        the pass that gives the loss holds their probabilities too.
        """
        (tokens, trained), source = self._written(example), _source(example)
        start = len(self._start(prompt))
        found = self._read(source, tokens, [*trained, *range(start, start + max(map(len, choices)))])
        score = _score(torch.stack([found[at] for at in trained]), [tokens[at] for at in trained])
        return score, self.weigh(prompt, choices, [(tokens, found)])

    def weigh(self, prompt: list[int], choices: Sequence[list[int]], made: Sequence[_Pass] = ()) -> Choice:
        """Which choice is likeliest after `prompt`. `made` are passes that need not be made again."""
        start, passes = self._start(prompt), list(made)
        candidates = [start + choice for choice in choices]
        wanted = range(len(start), max(map(len, candidates)))

        def log_likelihood(candidate: list[int]) -> float:
            size = len(candidate)
            known = (
                found for seen, found in passes if len(seen) >= size and seen[: size - 1] == candidate[:-1]
            )
            if (found := next(known, None)) is None:
                passes.append((candidate, found := self._read(prompt, candidate, wanted)))
            return sum(float(found[position][candidate[position]]) for position in range(len(start), size))

        return likeliest(choices, list(map(log_likelihood, candidates)))

    def recites(self, example: Example) -> bool | None:
        """Whether greedy decoding from the middle of the last answer would go on word for word.

        It would exactly if each true token is the top choice after the true ones before it, so one pass
        tells. None where the answer is too short.
        """
        tokens, trained = self._written(example)
        answer = last_answer(trained)
        if len(answer) < MIN_ANSWER_TOKENS:
            return None
        window = part_to_recite(answer)
        predicted = self._predict(_source(example), tokens[: window[-1] + 1], window).argmax(1)
        return bool(predicted.tolist() == [tokens[position] for position in window])

    def _written(self, example: Example) -> tuple[list[int], list[int]]:
        """The tokens that pass through the decoder, and the positions of the trained ones."""
        trained = np.flatnonzero(example.labels != IGNORED)
        if self.encoding.task == "seq2seq":
            return [self.model.config.decoder_start_token_id, *example.labels.tolist()], (
                trained + 1
            ).tolist()
        return example.input_ids.tolist(), trained.tolist()

    def _start(self, prompt: list[int]) -> list[int]:
        """The tokens that pass through the decoder before an answer."""
        return [self.model.config.decoder_start_token_id] if self.encoding.task == "seq2seq" else prompt

    def _read(self, source: list[int], tokens: list[int], positions: Iterable[int]) -> dict[int, Tensor]:
        within = sorted({position for position in positions if position < len(tokens)})
        return dict(zip(within, self._predict(source, tokens, within), strict=True))

    def _predict(self, source: list[int], tokens: list[int], positions: list[int]) -> Tensor:
        """Log-probabilities over the vocabulary for each of these positions, given the tokens before it.

        `source` is for the encoder, if there is one, and else brings the images among the tokens.
        """
        before = torch.tensor(positions, device=self.runtime.device) - 1
        if self.encoding.task == "seq2seq":
            inputs = {"input_ids": self._batch(source), "decoder_input_ids": self._batch(tokens)}
            return self._logits(**inputs, use_cache=False)[0, before].log_softmax(-1)
        inputs = {"input_ids": self._batch(tokens)}
        if images := images_of(source):
            with torch.no_grad(), self.runtime.autocast():
                inputs = model_inputs(self.model, tokens, images)
        logits = self._logits(**inputs, logits_to_keep=before, use_cache=False)[0]
        # A model that ignores `logits_to_keep` returns every position.
        return (logits if len(logits) == len(before) else logits[before]).log_softmax(-1)

    def _batch(self, *rows: list[int]) -> Tensor:
        return torch.tensor(rows, device=self.runtime.device)

    def _logits(self, **inputs: object) -> Tensor:
        with torch.no_grad(), self.runtime.autocast():
            logits: Tensor = unwrapped(self.model)(**inputs).logits
        return logits.float()


def likeliest(choices: Sequence[list[int]], log_likelihoods: Sequence[float]) -> Choice:
    """Where "II" begins "IIA", the first is credited only with answers that do not go on to the second."""
    shares = np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    for number in sorted(range(len(choices)), key=lambda number: -len(choices[number])):
        begun = choices[number]
        longer = [len(other) > len(begun) and other[: len(begun)] == begun for other in choices]
        shares[number] -= shares[longer].sum()
    return Choice(int(shares.argmax()), float(shares.max() / shares.clip(min=0).sum()))


def last_answer(trained: list[int]) -> list[int]:
    """The last unbroken run among the positions of the trained tokens."""
    return list(map(int, np.split(trained, np.flatnonzero(np.diff(trained) > 1) + 1)[-1]))


def part_to_recite(answer: list[int]) -> list[int]:
    return answer[len(answer) // 2 :][:_RECITED_TOKENS]


def _source(example: Example) -> Prompt:
    return Prompt(example.input_ids.tolist(), example.images)


def _score(log_probabilities: Tensor, tokens: list[int]) -> Score:
    targets = torch.tensor(tokens, device=log_probabilities.device)
    losses = -log_probabilities.gather(1, targets[:, None]).cpu().double()
    return Score(float(losses.sum()), len(tokens), int((log_probabilities.argmax(1) == targets).sum()))
