"""What became of a record, in every corpus and model that the store holds."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.seals import sealed_folders
from tiertune.chain.store import Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import Json, read_jsonl, sha256_file
from tiertune.jobs.data import Curate
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.records import read_origins

Fate = Literal["trained", "not_reached", "held_out", "dropped", "rejected"]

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
    status: Literal["train", "eval", "rejected"]
    reason: str | None = None
    uses: list[Use] = field(default_factory=list)


@dataclass(frozen=True)
class _Reader:
    """A tier's tokens of the corpus with this key, and the model that was trained on them, if any."""

    corpus: str
    tier: str
    model: str | None
    encode: Statement
    train: Statement | None


def trace(query: str, results: ResultsFolder) -> list[Sighting]:
    """Text is found whatever its case and spacing, and an id by its first eight digits or more."""
    if not query.strip():
        raise UserError("Give the id of a record, or a piece of its text.")
    corpora = [Statement.of_build(build) for build in _builds(results, Curate.stage)]
    readers = list(_readers(results))
    sightings = []
    for corpus in sorted(corpora, key=lambda one: one.finished, reverse=True):
        found = list(_search(query, corpus, results))
        for reader in readers if found else ():
            if reader.corpus == corpus.request.key:
                _add_uses(found, reader, results)
        sightings += found
    return sightings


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
        yield _Reader(corpus, lineage.tier_name, shown(lineage.folder), encode, lineage.of(Train.stage))
    for label, receipt in results.receipts().items():
        if receipt.request.stage == Encode.stage:
            earlier = (Statement.of_build(results.locate(path).parent) for path in receipt.upstream)
            corpus = next(one.request.key for one in earlier if one.request.stage == Curate.stage)
            tier = label.partition(".")[2]
            if (tier, corpus, receipt.request.key) not in trained:
                encode = Statement.of_build(results.locate(receipt.request.folder))
                yield _Reader(corpus, tier, None, encode, None)


def _search(query: str, corpus: Statement, results: ResultsFolder) -> Iterator[Sighting]:
    needle = _folded(query)
    may_be_id = re.fullmatch(f"[0-9a-f]{{{_SHORTEST_ID},}}", needle)

    def matches(name: str) -> Iterator[tuple[Json, str]]:
        for row in read_jsonl(_checked(corpus, name, results)):
            text = "\n".join(_strings([row.get(part) for part in ("text", "messages", "tools", "rejected")]))
            if (may_be_id and (row.get("id") or "").startswith(needle)) or needle in _folded(text):
                yield row, _excerpt(text, needle)

    receipt = results.receipts().get(f"{Curate.stage}.all")
    current = receipt is not None and receipt.request.key == corpus.request.key
    folder = shown(results.locate(corpus.request.folder))
    kept = {row["id"]: excerpt for name in ("train.jsonl", "eval.jsonl") for row, excerpt in matches(name)}
    for origin in read_origins(_checked(corpus, "origins.jsonl", results)) if kept else ():
        if origin.id in kept:
            where = (origin.id, origin.source, origin.file, origin.line)
            yield Sighting(*where, kept[origin.id], folder, current, origin.split)
    for row, excerpt in matches("rejected_text.jsonl"):
        where = (row["id"], row["source"], row["file"], row["line"])
        yield Sighting(*where, excerpt, folder, current, "rejected", row["reason"])


def _add_uses(sightings: list[Sighting], reader: _Reader, results: ResultsFolder) -> None:
    dropped = {
        row["id"]: row["reason"] for row in read_jsonl(_checked(reader.encode, "dropped.jsonl", results))
    }
    reached = (
        set(_checked(reader.train, "trained_ids.txt", results).read_text().split()) if reader.train else set()
    )
    for row in sightings:
        fate: Fate
        if row.status == "rejected":
            fate, reason = "rejected", row.reason
        elif row.id in reached:
            fate, reason = "trained", None
        elif row.id in dropped:
            fate, reason = "dropped", dropped[row.id]
        else:
            fate, reason = "held_out" if row.status == "eval" else "not_reached", None
        if reader.model or fate == "dropped":
            row.uses.append(Use(reader.tier, reader.model, fate, reason))


def _checked(statement: Statement, name: str, results: ResultsFolder) -> Path:
    """To say from an altered file that a record was never trained on would be worse than to say nothing."""
    path = results.locate(statement.request.folder / name)
    if not path.is_file() or sha256_file(path) != statement.subjects.get(name):
        raise Damaged(f"{shown(path)} is missing or was altered")
    return path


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
