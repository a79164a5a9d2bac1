"""What one forward pass tells beyond the loss: the likeliest label, and whether a text is known by heart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tiertune.examples import IGNORED, Encoding, Example
from tiertune.modeling.architecture import Model, unwrapped
from tiertune.modeling.criterion import Score
from tiertune.modeling.device import Runtime
from tiertune.modeling.losses import scores_of
from tiertune.modeling.workers import in_order, safe_workers
from tiertune.objectives.classification import Classification
from tiertune.pools import Item, Result
from tiertune.records import Label

_RECITED_TOKENS = 32
MIN_ANSWER_TOKENS = 32
"""Half of a shorter answer is too easily right by habit to count as recited."""


@dataclass(frozen=True)
class Reader:
    model: Model
    encoding: Encoding
    runtime: Runtime

    def each(self, work: Callable[[Item], Result], items: Iterable[Item], longest: int) -> Iterator[Result]:
        if self.runtime.on_gpu:
            return map(work, items)
        return in_order(work, items, safe_workers(self.model, longest, self.runtime.threads))

    def classify(self, objective: Classification, example: Example) -> tuple[Score, Label]:
        logits = self._logits(input_ids=self._batch(example.input_ids.tolist())).cpu()
        targets = torch.from_numpy(example.labels).long()
        [score] = scores_of([example], *objective.token_losses(logits.view(len(targets), -1), targets, None))
        return score, objective.prediction(logits.tolist())

    def choose(self, example: Example, prompt: list[int], choices: Sequence[list[int]]) -> tuple[Score, int]:
        """The example's score, and which choice is likeliest after `prompt`.

        Where the choices differ only in their last token, and the example's answer starts as they do,
        the pass that gives the loss holds their probabilities too.
        """
        tokens, trained = self._written(example)
        start = tokens[:1] if self.encoding.task == "seq2seq" else prompt
        candidates = [start + choice for choice in choices]
        wanted = range(len(start), max(map(len, candidates)))
        passes: list[tuple[list[int], dict[int, Tensor]]] = []

        def read(sequence: list[int], positions: Iterable[int]) -> dict[int, Tensor]:
            within = sorted({position for position in positions if position < len(sequence)})
            passes.append(
                (sequence, dict(zip(within, self._predict(example, sequence, within), strict=True)))
            )
            return passes[-1][1]

        def log_likelihood(candidate: list[int]) -> float:
            size = len(candidate)
            known = (
                found for seen, found in passes if len(seen) >= size and seen[: size - 1] == candidate[:-1]
            )
            found = next(known, None) or read(candidate, wanted)
            return sum(float(found[position][candidate[position]]) for position in range(len(start), size))

        found = read(tokens, [*trained, *wanted])
        score = _score(torch.stack([found[at] for at in trained]), [tokens[at] for at in trained])
        return score, likeliest(choices, list(map(log_likelihood, candidates)))

    def recites(self, example: Example) -> bool | None:
        """Whether greedy decoding from the middle of the last answer would go on word for word.

        It would exactly if each true token is the top choice after the true ones before it, so one pass
        tells. None where the answer is too short.
        """
        tokens, trained = self._written(example)
        answer = np.split(trained, np.flatnonzero(np.diff(trained) > 1) + 1)[-1].tolist()
        if len(answer) < MIN_ANSWER_TOKENS:
            return None
        window = answer[len(answer) // 2 :][:_RECITED_TOKENS]
        predicted = self._predict(example, tokens[: window[-1] + 1], window).argmax(1)
        return bool(predicted.tolist() == [tokens[position] for position in window])

    def _written(self, example: Example) -> tuple[list[int], list[int]]:
        """The tokens that pass through the decoder, and the positions of the trained ones."""
        trained = np.flatnonzero(example.labels != IGNORED)
        if self.encoding.task == "seq2seq":
            return [self.model.config.decoder_start_token_id, *example.labels.tolist()], (
                trained + 1
            ).tolist()
        return example.input_ids.tolist(), trained.tolist()

    def _predict(self, example: Example, tokens: list[int], positions: list[int]) -> Tensor:
        """Log-probabilities over the vocabulary for each of these positions, given the tokens before it."""
        before = torch.tensor(positions, device=self.runtime.device) - 1
        if self.encoding.task == "seq2seq":
            source = self._batch(example.input_ids.tolist())
            logits = self._logits(input_ids=source, decoder_input_ids=self._batch(tokens), use_cache=False)
            return logits[before].log_softmax(-1)
        logits = self._logits(input_ids=self._batch(tokens), logits_to_keep=before, use_cache=False)
        # A model that ignores `logits_to_keep` returns every position.
        return (logits if len(logits) == len(before) else logits[before]).log_softmax(-1)

    def _batch(self, tokens: list[int]) -> Tensor:
        return torch.tensor([tokens], device=self.runtime.device)

    def _logits(self, **inputs: object) -> Tensor:
        with torch.no_grad(), self.runtime.autocast():
            logits: Tensor = unwrapped(self.model)(**inputs).logits[0]
        return logits.float()


def likeliest(choices: Sequence[list[int]], log_likelihoods: Sequence[float]) -> int:
    """Where "II" begins "IIA", the first is credited only with answers that do not go on to the second."""
    shares = np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    for number in sorted(range(len(choices)), key=lambda number: -len(choices[number])):
        begun = choices[number]
        longer = [len(other) > len(begun) and other[: len(begun)] == begun for other in choices]
        shares[number] -= shares[longer].sum()
    return int(shares.argmax())


def _score(log_probabilities: Tensor, tokens: list[int]) -> Score:
    targets = torch.tensor(tokens, device=log_probabilities.device)
    losses = -log_probabilities.gather(1, targets[:, None]).cpu().double()
    return Score(float(losses.sum()), len(tokens), int((log_probabilities.argmax(1) == targets).sum()))
