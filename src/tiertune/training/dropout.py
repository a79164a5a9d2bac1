"""Training mode without its randomness. Eval mode would also choose other kernels, and never checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from tiertune.modeling.architecture import Model


@contextmanager
def without_dropout(model: Model, *, keep_adapters: bool = False) -> Iterator[None]:
    """The rates are put back, since some are in the config that is saved with a model."""
    modules = [each for name, each in model.named_modules() if not (keep_adapters and "lora_dropout" in name)]
    holders = [*modules, *(each.config for each in modules if "config" in vars(each))]
    rates = [
        (holder, name, rate)
        for holder in holders
        for name, rate in vars(holder).items()
        if isinstance(rate, float)
        and ("drop" in name or "jitter" in name or (name == "p" and isinstance(holder, nn.Dropout)))
    ]
    for holder, name, _ in rates:
        setattr(holder, name, 0.0)
    try:
        yield
    finally:
        for holder, name, rate in rates:
            setattr(holder, name, rate)
