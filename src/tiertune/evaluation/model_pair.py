"""A tier's base and tuned models, each loaded when first asked for, and never two sets of weights at once."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tiertune.config import Tier
from tiertune.examples import Encoding
from tiertune.modeling.architecture import Model
from tiertune.modeling.device import Runtime
from tiertune.modeling.loading import load_base, load_tuned
from tiertune.modeling.nf4 import is_expanded


@dataclass
class ModelPair:
    """Ask for the base first: the tuned model may take over its weights."""

    base_folder: Path
    trained: Path
    tier: Tier
    runtime: Runtime
    encoding: Encoding
    start_adapter: Path | None = None

    @contextmanager
    def base(self) -> Iterator[Callable[[], Model]]:
        """Yields a loader. Under a new adapter the base is the tuned model with that switched off."""
        with ExitStack() as stack:

            def load() -> Model:
                if self.start_adapter:
                    stack.callback(gc.collect)
                    return load_tuned(
                        self.base_folder, self.start_adapter, self.tier, self.runtime, self.encoding
                    )
                if not self.tier.has_adapter:
                    stack.callback(gc.collect)
                    return load_base(self.base_folder, self.tier, self.runtime, self.encoding)
                if self.tier.method == "longlora":
                    # At its own positions. Scaled ones would harm it, and flatter the tuned model.
                    stack.callback(gc.collect)
                    unscaled = self.tier.model_copy(update={"method": "lora"})
                    return load_base(self.base_folder, unscaled, self.runtime, self.encoding)
                stack.enter_context(self._as_saved.disable_adapter())
                return self._as_saved

            yield load

    def tuned(self) -> Model:
        return self._merged

    @cached_property
    def _as_saved(self) -> Model:
        return load_tuned(self.base_folder, self.trained, self.tier, self.runtime, self.encoding)

    @cached_property
    def _merged(self) -> Model:
        """Merging spares two products a layer. It is done only in fp32, where it rounds nothing away."""
        model = self._as_saved
        exact = self.runtime.precision == "fp32" and is_expanded(model)
        return model.merge_and_unload().eval() if self.tier.has_adapter and exact else model
