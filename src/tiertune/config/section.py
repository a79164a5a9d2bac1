"""What every part of the config shares."""

import reprlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    StringConstraints,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from tiertune.config.unkeyed import UNKEYED
from tiertune.files import Json

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
"""The name of a source or tier. It becomes part of file names."""
Text = Annotated[str, StringConstraints(pattern=r"\S")]

_PATHS_AS_TEXT = ("path", "model", "chat_template", "container")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_yes_for_a_number(cls, given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        value = check(given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError(f"expected a number, and YAML read {str(given).lower()}.")
        return value

    @field_validator("*")
    @classmethod
    def _refuse_impossible_path(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, Path) or (isinstance(value, str) and info.field_name in _PATHS_AS_TEXT):
            # Only a data file's path may be typed with backslashes.
            _check_path(str(value).replace("\\", "/") if info.field_name == "path" else str(value))
        return value

    def changes(self, part: type["Section"] | None = None) -> Json:
        """The settings that go into content keys; with `part`, only those which that class declares."""
        section = part or type(self)
        unkeyed = UNKEYED.get(section.__name__, {})
        dumped = self.model_dump(mode="json", include=set(section.model_fields))
        keyed = {name: _keyed(getattr(self, name), value) for name, value in dumped.items()}
        return {name: value for name, value in keyed.items() if value != unkeyed.get(name)}


def _keyed(value: object, dumped: Any) -> Any:
    if isinstance(value, Section):
        return value.changes()
    return list(map(_keyed, value, dumped)) if isinstance(value, list) else dumped


def _check_path(text: str) -> None:
    if "\0" in text:
        raise ValueError("a path cannot hold a null character.")
    try:
        path = Path(text)
        path.expanduser()
    except RuntimeError:
        raise ValueError(
            f"{reprlib.repr(path.parts[0])} is no user's home folder. Write `~/` for your own, or give "
            "the whole path, starting with `/`."
        ) from None
