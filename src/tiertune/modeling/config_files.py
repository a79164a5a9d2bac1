"""The JSON files in a model's folder."""

from pathlib import Path

from tiertune.errors import UserError
from tiertune.files import Json, read_json


def read_config(path: Path) -> Json:
    """Empty where the model has no such file."""
    try:
        return read_json(path) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Fetch the model again.") from None
