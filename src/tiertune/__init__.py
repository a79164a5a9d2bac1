"""Raw datasets to one corpus, an adapter per model tier, and eval reports.

Only the names in `__all__` are a promised Python API. The interface is the command line, the config
and the files under `results/`.
"""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from tiertune.errors import UserError

__all__ = ["SNAKEFILE", "Model", "UserError", "__version__", "load"]

__version__ = "0.1.0"

_PACKAGE = Path(__file__).resolve().parent
_BUNDLED = _PACKAGE / "workflow" / "files"

SNAKEFILE = (_BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parents[1]) / "Snakefile"
"""The workflow, for a project's own Snakefile to include: the wheel's copy, or the checkout's."""


class Model(Protocol):
    def predict(self, prompts: Iterable[Any]) -> list[Any]:
        """An answer for each prompt, which sees no other. One that cannot be answered raises `UserError`.

        A prompt is a user's turn, a list of messages, or a dict of the fields that a source's templates take.
        An image in it is a path, bytes or one of Pillow's.
        """


def load(
    path: str | Path,
    *,
    source: str | None = None,
    max_new_tokens: int | None = None,
    base: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """A tier's `final/` folder as a model, whose `predict(prompts)` returns the answers.

    `source` names the source whose templates and system prompt apply, where several could. `base` is the
    folder of an adapter's base model, where it is neither in its recorded place nor in the Hub's cache.
    """
    # Nearly every module imports this one, so it must not depend on any that loads torch.
    load_model = import_module("tiertune.serving.model").load_model
    model: Model = load_model(path, source, max_new_tokens, base, trust_remote_code)
    return model
