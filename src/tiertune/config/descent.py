"""Which tiers are made from which."""

import os
import re
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from tiertune.files import Json


class TierOutput(NamedTuple):
    """A tier's `final` or `merged` folder, which the workflow makes before a tier that names it."""

    tier: str
    part: str

    @classmethod
    def spelt(cls, text: str, tiers: Collection[str]) -> Self | None:
        """A loaded config spells such a folder in one way only."""
        match = re.fullmatch("results/([^/]+)/(final|merged)", text)
        return cls(match[1], match[2]) if match and match[1] in tiers else None

    @classmethod
    def at(cls, text: object, tiers: Collection[str]) -> Self | None:
        inside = within_results(text) if isinstance(text, str) else ()
        return cls.spelt("/".join(("results", *inside)), tiers)

    @property
    def path(self) -> str:
        return f"results/{self.tier}/{self.part}"


def within_results(text: str) -> tuple[str, ...]:
    """The parts of a path below this project's `results/`, through whatever links it is spelt."""
    if "\0" in text:
        return ()
    path, results = Path(os.path.realpath(expanded(text))), os.path.realpath("results")
    return path.relative_to(results).parts if path.is_relative_to(results) else ()


def expanded(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on an unknown ~user)


def parents_first(tiers: Mapping[str, Json]) -> list[str]:
    links = {name: _parents(tier, tiers) for name, tier in tiers.items()}
    try:
        return list(TopologicalSorter(links).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
    steps = [f"tiers.{child}.{links[child][parent]} names {parent}" for child, parent in pairwise(cycle)]
    raise ValueError(
        f"the tiers form a cycle: {', and '.join(steps)}. To build on a tier's earlier model, copy its "
        "final/ out of results/ and name the copy in `start_from`."
    )


def _parents(tier: Json, tiers: Collection[str]) -> dict[str, str]:
    """Each tier that this one is made from, with the key that names it."""
    outputs = {key: TierOutput.at(tier.get(key), tiers) for key in ("model", "start_from")}
    named = {key: tier.get(key) for key in ("start_from", "teacher")}
    return {output.tier: key for key, output in outputs.items() if output} | {
        name: key for key, name in named.items() if isinstance(name, str) and name in tiers
    }
