"""What became of a record, in every corpus and model that the store holds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiertune.audit.ancestry import Ancestry, trained_ids
from tiertune.audit.lineage import Lineage
from tiertune.audit.query import Match, Query
from tiertune.audit.reach import Descendant, Push, Reach, not_searched
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.audit.search import Offspring, RawFiles, search
from tiertune.audit.stored_rows import Status, all_row_folders
from tiertune.chain.seals import sealed_folders
from tiertune.chain.store import Damaged, Statement
from tiertune.files import read_jsonl
from tiertune.jobs.data import Curate
from tiertune.jobs.forgotten import Marks
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train

Fate = Literal["trained", "not_reached", "held_out", "dropped", "rejected", "other_source", "unknown"]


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
    status: Status
    reason: str | None
    duplicate_of: str | None
    matched: Match
    uses: list[Use] = field(default_factory=list)


@dataclass(frozen=True)
class RawLine:
    """A row of a source's file as it is today. `forgotten` names the receipt that keeps it out."""

    source: str
    file: str
    line: int
    id: str | None
    matched: Match
    forgotten: str | None


@dataclass(frozen=True)
class Trace:
    records: list[Sighting]
    not_searched: list[str]
    raw_rows: list[RawLine]
    descendants: list[Descendant]
    pushes: list[Push]
    copies: list[str]
    forgotten: str | None
    """The receipt of a `forget` that was given this query, or a row with it."""


@dataclass(frozen=True)
class _Reader:
    """A tier's tokens of the corpus in this folder, and the model that was trained on them, if any."""

    corpus: Path
    tier: str
    model: str | None
    encode: Statement
    train: Statement | None
    ancestry: Ancestry = field(default_factory=Ancestry)


def trace(query: Query, raw: RawFiles, results: ResultsFolder) -> Trace:
    readers = list(_readers(results))
    folders = all_row_folders(results)
    marks = Marks.read()
    forgotten = marks.receipt_for(query.keys())
    # Once P1 is forgotten no group has that name, and P10's rows would pass for hers.
    found = search(query, raw, folders, results, whole_words=bool(forgotten))
    corpora = [(folder, folder.statement) for folder in found.stored if folder.statement and folder.is_corpus]
    sightings = []
    for folder, corpus in sorted(corpora, key=lambda one: one[1].finished, reverse=True):
        receipt = results.receipts().get(f"{Curate.stage}.all") if folder.results == results else None
        current = receipt is not None and receipt.request.key == corpus.request.key
        here = [
            Sighting(
                id=row.id,
                source=row.source,
                file=row.file,
                line=row.line,
                excerpt=query.excerpt(row.text),
                corpus=shown(folder.path),
                current=current,
                status=row.status,
                reason=row.reason,
                duplicate_of=row.duplicate_of,
                matched=how,
            )
            for row, how in found.stored[folder]
            if row.status
        ]
        for reader in readers:
            _add_uses(here, corpus, reader, found.offspring, results)
        sightings += here

    reach = Reach(found, results)
    return Trace(
        records=sightings,
        not_searched=not_searched(found, raw, reach),
        raw_rows=[
            RawLine(row.source, row.file, row.line, row.id, how, marks.receipt_for(row.keys()))
            for row, how in found.raw
        ],
        descendants=reach.descendants(),
        pushes=reach.pushes(),
        copies=reach.copies(),
        forgotten=forgotten,
    )


def _readers(results: ResultsFolder) -> Iterator[_Reader]:
    models = {}
    for build in results.builds(Publish.stage):
        # What an earlier model rested on may have been freed, or damaged and made again.
        with suppress(Damaged):
            lineage = Lineage.stored(build, results)
            models[lineage.head.digest] = lineage
    published = [Lineage.sealed(folder) for folder in sealed_folders(results.path)]
    published = [lineage for lineage in published if lineage.head.request.stage == Publish.stage]
    replaced = [models[digest] for digest in models.keys() - {one.head.digest for one in published}]

    trained = set()
    for lineage in (*published, *sorted(replaced, key=lambda one: one.head.finished, reverse=True)):
        corpus, encode = lineage.of(Curate.stage).request.folder, lineage.of(Encode.stage)
        trained.add((lineage.tier_name, corpus, encode.request.key))
        train, ancestry = lineage.of(Train.stage), Ancestry.of(lineage, results)
        yield _Reader(corpus, lineage.tier_name, shown(lineage.folder), encode, train, ancestry)
    for label, receipt in results.receipts().items():
        if receipt.request.stage == Encode.stage:
            earlier = (Path(path).parent for path in receipt.upstream)
            corpus = next(build for build in earlier if build.parent.name == Curate.stage)
            tier = label.partition(".")[2]
            if (tier, corpus, receipt.request.key) not in trained:
                encode = Statement.of_build(results.locate(receipt.request.folder))
                yield _Reader(corpus, tier, None, encode, None)


def _add_uses(
    sightings: list[Sighting],
    corpus: Statement,
    reader: _Reader,
    offspring: Offspring,
    results: ResultsFolder,
) -> None:
    """A row's id is a digest of its content, so an ancestor's rows are known in any corpus."""
    own = _own_fates(sightings, reader, results) if reader.corpus == corpus.request.folder else None
    ancestry = reader.ancestry
    learnt = [ids for _, ids in ancestry.rows]
    learnt += [trained_ids(reader.train, results)] if reader.train and offspring.leads_to else []
    for number, row in enumerate(sightings):
        fate, reason = own[number] if own else (None, None)
        if fate != "trained" and (through := ancestry.trained_on(row.id)):
            fate, reason = "trained", f"through {', '.join(through)}"
        elif fate != "trained" and any(map(offspring.of([row.id or ""]).intersection, learnt)):
            fate, reason = "trained", "through rows that were generated from it"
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
        if sources and row.status != "test" and row.source not in sources:
            return "other_source", None
        if row.id in dropped:
            return "dropped", dropped[row.id]
        return "held_out" if row.status != "train" else "not_reached", None

    return list(map(fate, sightings))
