"""From a YAML file to a checked `Config`, or an error that names the key."""

import datetime
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tiertune.config.included import with_included_files
from tiertune.config.root import Config
from tiertune.config.secrets import is_address, split_secrets, with_addresses
from tiertune.config.starts import resolve_starts
from tiertune.config.sweeps import written_out
from tiertune.config.unknown_keys import unknown_keys
from tiertune.config.yaml_files import brief, read_yaml, shortened
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.urls import MALFORMED_ADDRESS

log = logging.getLogger(__name__)

_MISTAKES_SHOWN = 5


def load_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    if not path.is_file():
        raise UserError(f"There is no {path} in {Path.cwd()}. `tiertune init DIR` makes a project folder.")
    if not isinstance(given := read_yaml(path), dict):
        raise UserError(f"{path} must hold the keys `data` and `tiers`.")
    given, secrets = split_secrets(_merged(with_included_files(given), overrides or {}))
    for key in secrets:
        if not is_address(key):
            log.warning("%s: the password or key in its URL is left out, since records would hold it.", key)
    # A message quotes the value at fault, so the config is checked without its secrets first.
    config = _checked(path, given)
    return _with_secrets(path, config, secrets) if secrets else config


def _with_secrets(path: Path, config: Config, secrets: Mapping[str, str]) -> Config:
    try:
        return Config.model_validate(with_addresses(config.model_dump(exclude_unset=True), secrets.get))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(f"{path}: {key}: {MALFORMED_ADDRESS}.") from None


def _checked(path: Path, given: Json) -> Config:
    if unknown := unknown_keys(given):
        raise UserError(f"{path}:" + ("\n  " if unknown[1:] else " ") + "\n  ".join(unknown))
    tiers, origins = given.get("tiers"), dict[str, str]()
    try:
        if not isinstance(tiers, dict) or not all(isinstance(tier, dict) for tier in tiers.values()):
            return Config.model_validate(given)
        tiers, origins = written_out(tiers)
        return _with_tiers(given, tiers, origins)
    except ValidationError as error:
        # The tiers of a sweep would each repeat one mistake.
        errors = [one for one in error.errors() if origins.keys().isdisjoint(one["loc"][1:2])]
        mistakes = [shortened(_describe(one)) for one in errors[:_MISTAKES_SHOWN] or error.errors()[:1]]
        more = len(errors) - len(mistakes)
        raise UserError(f"{path}: {' '.join(mistakes)}" + f" And {more} more." * (more > 0)) from None
    except ValueError as error:
        raise UserError(f"{path}: {shortened(str(error))}") from None


def _with_tiers(given: Json, tiers: Mapping[str, Json], origins: Mapping[str, str]) -> Config:
    """A swept tier stands for the combination that it has itself, which only its checked settings tell."""
    config = Config.model_validate(given | {"tiers": resolve_starts(tiers)})
    checked = config.tiers
    if twins := {name for name, of in origins.items() if dict(checked[name]) == dict(checked[of])}:
        return _with_tiers(given, {name: tier for name, tier in tiers.items() if name not in twins}, {})
    return config


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _describe(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    value = error["input"]
    given = str(value) if isinstance(value, datetime.date) else brief(value)
    if error["type"] == "missing":
        return f"{key} is required."
    if error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "model_type":
        problem = f"expected keys and values, not {given}."
    elif error["type"] == "string_type" and isinstance(value, dict | int | float | datetime.date):
        problem = f"YAML read this as {given}. Put the text in quotes."
    else:
        problem = f"{error['msg']}, not {given}."
    return f"{key}: {problem}" if key else problem
