"""A tier's `sweep` written out: one more tier for each combination of the listed settings."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tiertune.config.tier import Tier
from tiertune.config.yaml_files import brief
from tiertune.files import Json, sha256_json

MOST_COMBINATIONS = 64

_LONGEST_VALUE = 24
_LONGEST_NAME = 180
"""A tier's name is part of file names, which may have 255 bytes."""


class Swept(NamedTuple):
    tiers: dict[str, Json]
    """None has a `sweep`. Each tier that had one is followed by its combinations."""
    origins: dict[str, str]
    """For each added tier, the one whose `sweep` it is from."""


def written_out(tiers: Mapping[str, Json]) -> Swept:
    grids = {name: _grid(name, tier.get("sweep")) for name, tier in tiers.items()}
    count = sum(prod(map(len, grid.values())) for grid in grids.values() if grid)
    if count > MOST_COMBINATIONS:
        keys = " and ".join(f"tiers.{name}.sweep" for name, grid in grids.items() if grid)
        raise ValueError(
            f"{keys}: that is {count:,} combinations, and a config may have {MOST_COMBINATIONS}. "
            "List fewer values."
        )
    swept = Swept({}, {})
    for origin, grid in grids.items():
        own = swept.tiers[origin] = {key: value for key, value in tiers[origin].items() if key != "sweep"}
        for values in product(*grid.values()) if grid else ():
            settings = dict(zip(grid, values, strict=True))
            name = _name(origin, settings)
            if name in tiers or name in swept.tiers:
                raise ValueError(
                    f"tiers.{origin}.sweep: two tiers would be named {name}. List each value once, and "
                    "give no other tier that name."
                )
            swept.tiers[name], swept.origins[name] = own | settings, origin
    return swept


def _grid(name: str, sweep: Any) -> dict[str, list[Any]]:
    """In the order of its keys' names, so that the order in the file renames nothing."""
    if sweep is None:
        return {}
    if not isinstance(sweep, dict) or "sweep" in sweep:
        raise ValueError(f"tiers.{name}.sweep: expected settings with lists, such as `lora_r: [8, 16]`.")
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"tiers.{name}.sweep.{key}: expected a list of values, not {brief(values)}.")
    return dict(sorted(sweep.items()))


def _name(origin: str, settings: Json) -> str:
    name = "-".join([str(origin), *(f"{key}-{_spelt(key, value)}" for key, value in settings.items())])
    if len(name) > _LONGEST_NAME:
        raise ValueError(
            f"tiers.{origin}.sweep: a tier's name would have more than {_LONGEST_NAME} characters. "
            "Move the settings that have one value out of the sweep, or sweep fewer."
        )
    return name


def _spelt(key: str, value: Any) -> str:
    """By what the value means, so `0.0001` and `1e-4` give one name. A digest stands for what is cut."""
    annotation: Any = Tier.model_fields[key].annotation
    adapter = TypeAdapter(annotation)
    # The tier itself refuses a wrong value, and says why.
    with suppress(ValidationError):
        value = adapter.dump_python(adapter.validate_python(value), mode="json")
    if isinstance(value, float):
        return _number(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str, skipkeys=True)
    words = "_".join(re.findall(r"[A-Za-z0-9_-]+", text.rstrip("/").rpartition("/")[2]))[:_LONGEST_VALUE]
    return text if text == words else f"{words}-{sha256_json(text)[:4]}"


def _number(value: float) -> str:
    """A name can hold no dot, so 0.05 is `0p05`, and 0.00025 is `2p5e-4`."""
    text = f"{value:.12g}"
    if 0 < abs(value) < 0.01:
        text = re.sub(r"\.?0*e-0?", "e-", f"{value:.11e}")
    return text.replace(".", "p").replace("+", "")
