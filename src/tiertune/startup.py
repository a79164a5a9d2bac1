"""Shortens the start and the end of a process that imports torch and transformers."""

import atexit
import gc
import importlib.util
from collections.abc import Collection
from importlib.machinery import ModuleSpec


def collect_garbage_rarely() -> None:
    """Those imports make millions of objects, and walking them takes a quarter of the time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def hide_from_probes(packages: Collection[str]) -> None:
    """transformers and its kin import every optional package that `find_spec` shows them, used or not.

    An `import` statement does not go through that function, so code that needs one of these still gets it.
    """
    find_spec = importlib.util.find_spec

    def find_unless_hidden(name: str, package: str | None = None) -> ModuleSpec | None:
        return None if name in packages else find_spec(name, package)

    importlib.util.find_spec = find_unless_hidden
