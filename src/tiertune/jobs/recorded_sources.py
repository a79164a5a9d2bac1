"""The sources behind a model, as its statements have them.

Only keyed settings are read, since a reused build's copy of the config is that of its own day.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tiertune.chain.store import Request, Statement
from tiertune.files import Json
from tiertune.jobs.data import Curate, FetchData, Ingest
from tiertune.jobs.generation import GENERATED, SUMMARY, Generate
from tiertune.jobs.tokens import Encode
from tiertune.urls import without_secrets

RAW = "raw/"
"""Starts the role of each of a source's own files."""
HUB_LICENCE = "licence"
"""In the `found` of `fetch_data`: what the dataset's card on the Hub states, if anything."""


@dataclass(frozen=True)
class RecordedSource:
    label: str
    name: str
    use: str
    """`training`, `eval`, `test`, `benchmark`, or `unused` where no tier behind the model reads it."""
    licences: list[str]
    """As the config states them, and as the Hub does."""
    hub: str | None
    commit: str | None
    urls: list[str]
    digests: list[str]
    teacher: str | None
    """The model that wrote its rows, as the config names it, if they are synthetic."""

    @property
    def title(self) -> str:
        return self.name if self.label == self.name else f"{self.name} (an earlier model's)"


def recorded_sources(statements: Mapping[str, Statement]) -> list[RecordedSource]:
    """`statements` go by label, and those of earlier models count too. Links go by digest."""
    sources = []
    for label, ingest in sorted(statements.items()):
        if ingest.request.stage != Ingest.stage:
            continue
        name = label.partition(".")[2].partition("@")[0]
        raw = sorted(digest for role, digest in ingest.request.inputs.items() if role.startswith(RAW))
        if generator := _generator_of(ingest.request, statements.values()):
            raw.append(generator.subjects[GENERATED])
        fetched = _fetch_of(name, raw, statements)
        place: Json = fetched.settings if fetched else {}
        corpora = _readers(ingest, Curate.stage, statements.values())
        stated = [corpus.request.settings["sources"].get(name, {}).get("licence") for corpus in corpora]
        on_the_hub = fetched.found.get(HUB_LICENCE) if fetched else None
        sources.append(
            RecordedSource(
                label=label.partition(".")[2],
                name=name,
                use=_use(name, ingest.request, corpora, statements.values()),
                licences=sorted({text.lower(): text for text in (on_the_hub, *stated) if text}.values()),
                hub=place.get("hub"),
                commit=place.get("revision"),
                urls=[without_secrets(one["url"]) for one in place.get("urls", ())],
                digests=raw,
                teacher=generator.request.settings["teacher"]["model"] if generator else None,
            )
        )
    return sources


def _generator_of(ingest: Request, statements: Iterable[Statement]) -> Statement | None:
    read = set(ingest.inputs.values())
    generators = (one for one in statements if one.request.stage == Generate.stage)
    return next((one for one in generators if {one.subjects[GENERATED], one.subjects[SUMMARY]} <= read), None)


def _fetch_of(name: str, raw: list[str], statements: Mapping[str, Statement]) -> Request | None:
    label = f"{FetchData.stage}.{name}"
    named = (one.request for other, one in sorted(statements.items()) if other.partition("@")[0] == label)
    return next((request for request in named if set(request.found["files"].values()) <= set(raw)), None)


def _readers(made: Statement, stage: str, statements: Iterable[Statement]) -> list[Statement]:
    """The builds of a stage that read its rows."""
    rows = {made.subjects.get(name) for name in ("rows.jsonl", "train.jsonl")}
    return [one for one in statements if one.request.stage == stage and rows & {*one.request.inputs.values()}]


def _use(name: str, ingest: Request, corpora: list[Statement], statements: Iterable[Statement]) -> str:
    if ingest.settings.get("benchmark"):
        return "benchmark"
    split = ingest.settings.get("split")
    tiers = [one.request for corpus in corpora for one in _readers(corpus, Encode.stage, statements)]
    if split != "test" and not any(name in tier.settings.get("sources", [name]) for tier in tiers):
        return "unused"
    return split if split in ("eval", "test") else "training"
