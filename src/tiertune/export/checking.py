"""Whether an export, loaded from its files, predicts what the trained model does."""

import gc
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import IGNORED, Encoding, Example, Examples
from tiertune.files import write_json
from tiertune.logs import NOTICE
from tiertune.modeling.architecture import Model, auto_class, read_config
from tiertune.modeling.device import Runtime
from tiertune.modeling.kernels import kernels_in_use
from tiertune.modeling.loading import with_kernels
from tiertune.modeling.vision import model_inputs

log = logging.getLogger(__name__)

_EXAMPLES = 8
_POSITIONS_EACH = 32
_FP32_TOLERANCE = 1e-6
_BF16_TOLERANCE = 0.01


@dataclass(frozen=True, slots=True)
class Agreement:
    """Divergences are KL(trained || export) in nats, over the whole vocabulary or all classes."""

    stored_in: str
    run_in: str
    positions: int
    mean_divergence: float
    max_divergence: float
    same_first_choice: float
    tolerance: float
    kernels: dict[str, str]

    def write(self, path: Path, **facts: object) -> None:
        write_json(path, {"format_version": 1, **asdict(self), **facts})


class Reference:
    """What the trained model predicts at a fixed sample of trained positions.

    It keeps no hold on that model, so an export can be loaded into the memory that it leaves.
    """

    def __init__(
        self, trained: Model, examples: Examples, encoding: Encoding, runtime: Runtime, *, images: bool = True
    ) -> None:
        """Without `images`, those are cut out of the examples, for an export that cannot be shown any."""
        positions = {*_spread(range(len(examples)), _EXAMPLES), *islice(examples.images, 1)}
        sample = [examples[position] for position in sorted(positions)]
        self._examples = sample if images else list(map(_without_images, sample))
        self._task, self._problem_type, self._runtime = encoding.task, encoding.problem_type, runtime
        self._expected = self._log_probabilities(trained)

    def check(
        self, name: str, load: Callable[[], Model], stored_in: str, tolerance: float | None
    ) -> Agreement:
        """Raises unless the model that `load` returns agrees within the tolerance."""
        gc.collect()
        torch.cuda.empty_cache()
        model = load()
        expected, found = self._expected, self._log_probabilities(model)
        divergences = (expected.exp() * (expected - found)).sum(-1).clamp(min=0)
        exact = stored_in == self._runtime.precision == "fp32"
        agreement = Agreement(
            stored_in=stored_in,
            run_in=self._runtime.precision,
            positions=len(expected),
            mean_divergence=divergences.mean().item(),
            max_divergence=divergences.max().item(),
            same_first_choice=(expected.argmax(-1) == found.argmax(-1)).double().mean().item(),
            tolerance=tolerance or (_FP32_TOLERANCE if exact else _BF16_TOLERANCE),
            kernels=kernels_in_use(model),
        )
        figures = f"mean KL divergence {agreement.mean_divergence:.2g}, tolerance {agreement.tolerance:g}"
        if math.isnan(agreement.mean_divergence) or agreement.mean_divergence > agreement.tolerance:
            way_out = "Set `export.precision: fp32`, or raise" if stored_in != "fp32" else "Raise"
            raise UserError(
                f"{name} does not behave like the trained model ({figures}), so it was not published. "
                f"{way_out} `export.tolerance` if you accept that difference."
            )
        log.log(NOTICE, "%s agrees with the trained model (%s).", name, figures)
        return agreement

    def _log_probabilities(self, model: Model) -> torch.Tensor:
        with torch.inference_mode(), self._runtime.autocast():
            logits = [self._logits(model, example).cpu() for example in self._examples]
        return torch.cat(logits).double().log_softmax(-1)

    def _logits(self, model: Model, example: Example) -> torch.Tensor:
        input_ids, labels = (
            torch.tensor(ids, dtype=torch.long, device=self._runtime.device)[None]
            for ids in (example.input_ids, example.labels)
        )
        inputs = {"input_ids": input_ids} | ({"labels": labels} if self._task == "seq2seq" else {})
        if example.images:
            inputs = model_inputs(model, example.input_ids.tolist(), example.images)
        logits: torch.Tensor = model(**inputs).logits
        if self._problem_type:
            # Each output is a yes or no of its own. A number's would saturate, and so is taken by its size.
            odds = logits.T.asinh() if self._problem_type == "regression" else logits.T
            return torch.cat([odds, torch.zeros_like(odds)], 1)
        if self._task == "classification":
            return logits
        # A decoder-only model predicts each token from the position before it.
        trained = np.flatnonzero(example.labels != IGNORED) - (self._task == "chat")
        return logits[0, _spread(trained.tolist(), _POSITIONS_EACH)]


def load_merged(folder: Path, tier: Tier, runtime: Runtime, offload: Path) -> Model:
    """Without PEFT or bitsandbytes. Layers that fit in no memory are read from disk as they are needed."""
    model = auto_class(read_config(folder, tier), tier).from_pretrained(
        folder,
        dtype=runtime.dtype,
        device_map="auto",
        offload_folder=offload,
        trust_remote_code=tier.trust_remote_code,
    )
    return with_kernels(model, tier, runtime)


def _without_images(example: Example) -> Example:
    if not example.images:
        return example
    places = np.concatenate([np.arange(image.start, image.end) for image in example.images])
    input_ids, labels = np.delete(example.input_ids, places), np.delete(example.labels, places)
    return Example(example.id, input_ids, labels, np.delete(example.weights, places))


def _spread(values: Sequence[int], count: int) -> list[int]:
    """At most `count` of the values, evenly spaced from the first to the last."""
    return [values[at] for at in np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)]
