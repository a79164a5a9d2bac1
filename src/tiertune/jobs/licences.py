"""The terms that a model comes under: its base's licence and its sources'. Every card states them alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from tiertune import markdown
from tiertune.files import Json
from tiertune.jobs.model_files import UNKNOWN_LICENCE
from tiertune.jobs.recorded_sources import RecordedSource

_NON_COMMERCIAL = re.compile(
    r"(?<![a-z])(cc.?by.?nc|nc(?![a-z]))|(non|not.for|no).?commercial|research.(use.|purposes.)?only",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Terms:
    base: dict[str, str]
    """The `license` keys of the base model's card."""
    datasets: list[str]
    """The Hub ids of what it, or a model behind it, was trained on."""
    licences: dict[str, list[str]]
    """Of each source that it, or a model behind it, was trained or measured on, by name."""
    teachers: dict[str, list[str]] = field(default_factory=dict)
    """The models that wrote those of the sources that are synthetic."""

    @classmethod
    def of(cls, base: dict[str, str], sources: Sequence[RecordedSource]) -> Self:
        used = [source for source in sources if source.use != "unused"]
        licences: dict[str, list[str]] = {}
        teachers: dict[str, list[str]] = {}
        for source in used:
            if source.teacher:
                teachers[source.title] = sorted({*teachers.get(source.title, ()), source.teacher})
            licences[source.name] = sorted({*licences.get(source.name, ()), *source.licences})
        datasets = sorted({one.hub for one in used if one.hub and one.use == "training"})
        return cls(base, datasets, licences, teachers)

    def as_json(self) -> Json:
        """A model without synthetic rows keeps the bytes that earlier releases gave it."""
        return {name: value for name, value in asdict(self).items() if value or name != "teachers"}

    @property
    def header(self) -> Json:
        """For a card's YAML, under the Hub's keys."""
        datasets = {"datasets": self.datasets} if self.datasets else {}
        return {"license": UNKNOWN_LICENCE, **self.base, **datasets}

    @property
    def base_licence(self) -> str | None:
        return self.base.get("license_name") or self.base.get("license")

    def warnings(self) -> Iterator[str]:
        if self.base_licence and is_non_commercial(self.base_licence):
            yield f"The base model's licence is non-commercial ({self.base_licence})."
        for name, licences in sorted(self.licences.items()):
            for licence in filter(is_non_commercial, licences):
                yield f"The source {name} has a non-commercial licence ({licence})."

    def in_markdown(self) -> str:
        stated = f"is {markdown.text(self.base_licence)}" if self.base_licence else "is not on record"
        opening = (
            f"The base model's licence {stated}. It applies to this model, and so may those of its data."
        )
        synthetic = (
            f"The rows of {markdown.text(source)} are synthetic: {' and '.join(map(markdown.code, models))} "
            "wrote them. That model's licence, or its provider's terms, may apply too."
            for source, models in sorted(self.teachers.items())
        )
        warnings = (f"**{markdown.text(warning)}**" for warning in self.warnings())
        return "\n\n".join([opening, *synthetic, *warnings])


def is_non_commercial(licence: str) -> bool:
    """By its name alone. A licence that this does not know may still forbid such use."""
    return _NON_COMMERCIAL.search(licence) is not None
