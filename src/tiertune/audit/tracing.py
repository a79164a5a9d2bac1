"""What became of a record, in every corpus and model that the store holds."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiertune.audit.ancestry import Ancestry, trained_ids
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.seals import sealed_folders
from tiertune.chain.store import Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import Json, read_jsonl
from tiertune.jobs.data import Curate
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.records import read_origins

Fate = Literal["trained", "not_reached", "held_out", "dropped", "rejected", "other_source", "unknown"]

_SHORTEST_ID = 8
_EXCERPT = 100


@dataclass(frozen=True)
class Use:
    """`model` is where it is published, else its build in the store. None if the tier is not trained yet."""

    tier: str
    model: str | None
    fate: Fate
    reason: str | None = None


@dataclass(frozen=True)
class Sighting:
    """A row in one corpus. `current` is whether that is the corpus in `results/data`."""

    id: str | None
    source: str
    file: str
    line: int
    excerpt: str
    corpus: str
    current: bool
    status: Literal["train", "eval", "test", "rejected"]
    reason: str | None = None
    uses: list[Use] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    records: list[Sighting]
    not_searched: list[str]
    """The rows behind a model that are in no store at hand."""


@dataclass(frozen=True)
class _Reader:
    """A tier's tokens of the corpus with this key, and the model that was trained on them, if any."""

    corpus: str
    tier: str
    model: str | None
    encode: Statement
    train: Statement | None
    ancestry: Ancestry = field(default_factory=Ancestry)


def trace(query: str, results: ResultsFolder) -> Trace:
    """Text is found whatever its case and spacing, and an id by its first eight digits or more."""
    if not query.strip():
        raise UserError("Give the id of a record, or a piece of its text.")
    readers = list(_readers(results))
    elsewhere = {
        one.request.key: (one, place) for reader in readers for one, place in reader.ancestry.corpora
    }
    stored = map(Statement.of_build, _builds(results, Curate.stage))
    corpora = elsewhere | {one.request.key: (one, results) for one in stored}
    sightings = []
    for corpus, place in sorted(corpora.values(), key=lambda one: one[0].finished, reverse=True):
        found = list(_search(query, corpus, place, here=place == results))
        for reader in readers if found else ():
            _add_uses(found, corpus, reader, results)
        sightings += found
    gaps = [
        f"the rows of {start}, which {reader.tier} ({reader.model}) was made from"
        for reader in readers
        for start in sorted(reader.ancestry.unknown)
    ]
    return Trace(sightings, gaps)


def _builds(results: ResultsFolder, stage: str) -> list[Path]:
    return sorted((results.store / stage).glob("[0-9a-f]" * 20))


def _readers(results: ResultsFolder) -> Iterator[_Reader]:
    models = {}
    for build in _builds(results, Publish.stage):
        # What an earlier model rested on may have been freed, or damaged and made again.
        with suppress(Damaged):
            lineage = Lineage.stored(build, results)
            models[lineage.head.digest] = lineage
    published = [Lineage.sealed(folder) for folder in sealed_folders(results.path)]
    published = [lineage for lineage in published if lineage.head.request.stage == Publish.stage]
    replaced = [models[digest] for digest in models.keys() - {one.head.digest for one in published}]

    trained = set()
    for lineage in (*published, *sorted(replaced, key=lambda one: one.head.finished, reverse=True)):
        corpus, encode = lineage.of(Curate.stage).request.key, lineage.of(Encode.stage)
        trained.add((lineage.tier_name, corpus, encode.request.key))
        train, ancestry = lineage.of(Train.stage), Ancestry.of(lineage, results)
        yield _Reader(corpus, lineage.tier_name, shown(lineage.folder), encode, train, ancestry)
    for label, receipt in results.receipts().items():
        if receipt.request.stage == Encode.stage:
            earlier = (Statement.of_build(results.locate(path).parent) for path in receipt.upstream)
            corpus = next(one.request.key for one in earlier if one.request.stage == Curate.stage)
            tier = label.partition(".")[2]
            if (tier, corpus, receipt.request.key) not in trained:
                encode = Statement.of_build(results.locate(receipt.request.folder))
                yield _Reader(corpus, tier, None, encode, None)


def _search(query: str, corpus: Statement, results: ResultsFolder, *, here: bool) -> Iterator[Sighting]:
    needle = _folded(query)
    may_be_id = re.fullmatch(f"[0-9a-f]{{{_SHORTEST_ID},}}", needle)

    def matches(name: str) -> Iterator[tuple[Json, str]]:
        for row in read_jsonl(results.checked(corpus, name)):
            text = "\n".join(_strings([row.get(part) for part in ("text", "messages", "tools", "rejected")]))
            if (may_be_id and (row.get("id") or "").startswith(needle)) or needle in _folded(text):
                yield row, _excerpt(text, needle)

    receipt = results.receipts().get(f"{Curate.stage}.all")
    current = here and receipt is not None and receipt.request.key == corpus.request.key
    folder = shown(results.locate(corpus.request.folder))
    kept = {row["id"]: excerpt for name in ("train.jsonl", "eval.jsonl") for row, excerpt in matches(name)}
    for origin in read_origins(results.checked(corpus, "origins.jsonl")) if kept else ():
        if origin.id in kept:
            where = (origin.id, origin.source, origin.file, origin.line)
            yield Sighting(*where, kept[origin.id], folder, current, origin.split)
    for row, excerpt in matches("rejected_text.jsonl"):
        where = (row["id"], row["source"], row["file"], row["line"])
        yield Sighting(*where, excerpt, folder, current, "rejected", row["reason"])


def _add_uses(sightings: list[Sighting], corpus: Statement, reader: _Reader, results: ResultsFolder) -> None:
    """A row's id is a digest of its content, so an ancestor's rows are known in any corpus."""
    own = _own_fates(sightings, reader, results) if reader.corpus == corpus.request.key else None
    ancestry = reader.ancestry
    for number, row in enumerate(sightings):
        fate, reason = own[number] if own else (None, None)
        if fate != "trained" and (through := ancestry.trained_on(row.id)):
            fate, reason = "trained", f"through {', '.join(through)}"
        elif fate != "trained" and ancestry.unknown:
            fate, reason = "unknown", f"the rows of {', '.join(sorted(ancestry.unknown))} are not at hand"
        if fate and (reader.model or fate == "dropped"):
            row.uses.append(Use(reader.tier, reader.model, fate, reason))


def _own_fates(
    sightings: list[Sighting], reader: _Reader, results: ResultsFolder
) -> list[tuple[Fate | None, str | None]]:
    rows = read_jsonl(results.checked(reader.encode, "dropped.jsonl"))
    dropped = {row["id"]: row["reason"] for row in rows}
    reached = trained_ids(reader.train, results) if reader.train else set()
    sources = reader.encode.request.settings.get("sources")

    def fate(row: Sighting) -> tuple[Fate, str | None]:
        if row.status == "rejected":
            return "rejected", row.reason
        if row.id in reached:
            return "trained", None
        if sources and row.source not in sources:
            return "other_source", None
        if row.id in dropped:
            return "dropped", dropped[row.id]
        return "held_out" if row.status == "eval" else "not_reached", None

    return list(map(fate, sightings))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key != "role"])


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _excerpt(text: str, needle: str) -> str:
    start = max(_folded(text).find(needle) - _EXCERPT // 4, 0)
    return " ".join(text.split())[start : start + _EXCERPT]
