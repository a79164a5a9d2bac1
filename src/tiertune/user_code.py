"""A function from a Python file of the user's."""

import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiertune.errors import UserError


def load_function(config_key: str, path: Path, name: str) -> Callable[..., Any]:
    try:
        found: object = runpy.run_path(str(path)).get(name)
    except (Exception, SystemExit) as error:
        raise UserError(f"{config_key}: {what_raised(path, error)}: {error}.") from None
    if not callable(found):
        raise UserError(f"{config_key}: {path} has no function '{name}'.")
    return found


def what_raised(path: Path, error: BaseException) -> str:
    """Without the exception's message, which may quote a row."""
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    place = f"{path}, line {lines[-1]}," if lines else str(path)
    return f"{place} raised {type(error).__name__}"
