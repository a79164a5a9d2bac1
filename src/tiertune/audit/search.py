"""The rows that a query names, in the sources' files and in every corpus at hand, and their copies.

What a teacher was asked with them, or wrote from them, is found with them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from tiertune.audit.descent import Descent
from tiertune.audit.query import Match, Query
from tiertune.audit.results_folder import ResultsFolder
from tiertune.audit.stored_replies import Replies
from tiertune.audit.stored_rows import RowFolder, StoredRow
from tiertune.errors import UserError
from tiertune.files import sha256_file
from tiertune.identity import RawRecord, folded
from tiertune.jobs.data import ROWS, Ingest
from tiertune.jobs.generation import GENERATED

_CLOSEST_FIRST: Sequence[Match] = ("group", "id", "text", "part of a word")
_GENERATED: Match = "generated"

AnyRow = RawRecord | StoredRow


@dataclass(frozen=True)
class RawFiles:
    """The config's sources. `read` comes from the stage that knows their formats."""

    sources: Sequence[Ingest]
    read: Callable[[Ingest], Iterable[RawRecord]]
    not_searched: dict[str, str] = field(default_factory=dict)

    def records(self) -> Iterator[RawRecord]:
        for source in self.sources:
            try:
                yield from self.read(source)
            except UserError as error:
                self.not_searched[source.name] = f"the files of the source {source.name} ({error})"

    def paths(self, records: Iterable[RawRecord]) -> dict[tuple[str, str], Path]:
        """By source and file."""
        names = {(record.source, record.file) for record in records}
        files = {job.name: job.files() for job in self.sources if any(job.name == name for name, _ in names)}
        return {(source, file): files[source][file] for source, file in sorted(names)}


@dataclass
class Offspring:
    """What leads to what, by id: rows and teachers to requests, those to replies, and replies to rows."""

    leads_to: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    real: set[str] = field(default_factory=set)
    """The rows of files. One that a teacher has written too is no more hers for that."""

    def of(self, ids: Iterable[str]) -> set[str]:
        waiting, reached = list(ids), set[str]()
        while waiting:
            new = self.leads_to.get(waiting.pop(), set()) - reached - self.real
            reached |= new
            waiting += new
        return reached

    def through_teachers(self, ids: set[str], results: ResultsFolder) -> set[str]:
        """A model that learnt the rows may have written others, which a later teacher learnt in turn."""
        reached = self.of(ids)
        while self.leads_to and ids:
            if not (new := self.of(Descent.of(ids | reached, results).teachers()) - reached):
                break
            reached |= new
        return reached


@dataclass
class Found:
    raw: list[tuple[RawRecord, Match]] = field(default_factory=list)
    stored: dict[RowFolder, list[tuple[StoredRow, Match]]] = field(default_factory=dict)
    passed_over: int = 0
    """How many rows have the query only inside a longer word, or as a short number in their text."""
    group_mates: int = 0
    """How many other rows are in the groups of those found."""
    offspring: Offspring = field(default_factory=Offspring)
    replies: set[str] = field(default_factory=set)
    """Ids of entries of journals."""
    journals: list[Path] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)

    @property
    def ids(self) -> set[str]:
        return {row.id for row, _ in self.rows if row.id} | self.replies

    @property
    def rows(self) -> list[tuple[AnyRow, Match]]:
        return list(chain(self.raw, *self.stored.values()))


def search(
    query: Query, raw: RawFiles, folders: Sequence[RowFolder], results: ResultsFolder, *, whole_words: bool
) -> Found:
    """A row's id is a digest of its content, so what one place says of an id holds in all."""
    replies = Replies(query, results)
    survey = _Survey(query, Offspring(replies.leads_to))
    for row in chain[AnyRow](raw.records(), *map(RowFolder.rows, folders)):
        survey.add(row)
    # Whoever names a group means that patient, and not each text with the same few digits.
    untaken: set[Match] = set()
    if whole_words or "group" in survey.ids or "group" in replies.ids:
        untaken = {"part of a word", "text"} if query.is_common else {"part of a word"}
    by_id = survey.taken(untaken)
    groups = (members for members in survey.members.values() if not members.isdisjoint(by_id))
    found = Found(
        passed_over=len(set().union(*(survey.ids.get(how, ()) for how in untaken)) - by_id.keys()),
        group_mates=len(set().union(*groups) - by_id.keys()),
        offspring=survey.offspring,
    )
    if not (survey.ids.keys() | replies.ids.keys()) - untaken:
        return found
    named = set(by_id).union(*(ids for how, ids in replies.ids.items() if how not in untaken))
    reached = named | found.offspring.through_teachers(named, results)
    by_id = dict.fromkeys(reached, _GENERATED) | by_id
    found.replies = replies.among(reached)
    found.journals, found.servers = replies.journals_with(reached), replies.servers_with(reached)

    def taken_as(row: AnyRow) -> Match | None:
        if row.id is None:
            return None if (how := _match(query, row)) in untaken else how
        how = by_id.get(row.id)
        if how == "group" and row.group not in (None, query.group):
            return "copy"
        return "file only" if how == "text" and query.needle not in folded(row.text) else how

    found.raw = [(record, how) for record in raw.records() if (how := taken_as(record))]
    for folder in folders:
        malformed = _malformed_in(folder, folders, found.raw, raw)
        for row in folder.rows():
            place = None if row.id else malformed.get((row.source, row.file, row.line))
            if how := taken_as(row) or place:
                found.stored.setdefault(folder, []).append((row, how))
            elif not reached.isdisjoint(row.made_from):  # Its id is a real row's too, which stays.
                found.stored.setdefault(folder, []).append((replace(row, id=None), _GENERATED))
    return found


class _Survey:
    """One pass over all rows: the ids that match, and which rows are copies or in one group."""

    def __init__(self, query: Query, offspring: Offspring) -> None:
        self._query, self.offspring = query, offspring
        self.ids: dict[Match, set[str]] = defaultdict(set)
        self.members: dict[str, set[str]] = defaultdict(set)
        self._copies: dict[str, set[str]] = defaultdict(set)
        self._first_with_cells: dict[int, str] = {}

    def add(self, row: AnyRow) -> None:
        if how := _match(self._query, row):
            self.ids[how].update(filter(None, [row.id]))
        if row.id is None:
            return
        if isinstance(row, RawRecord) or row.file != GENERATED:
            self.offspring.real.add(row.id)
        for parent in row.made_from if isinstance(row, StoredRow) else ():
            self.offspring.leads_to[parent].add(row.id)
        if row.group:
            self.members[row.group].add(row.id)
        # Two sources may read one file under different templates.
        first = self._first_with_cells.setdefault
        other = first(hash(row.whole), row.id) if isinstance(row, RawRecord) else row.duplicate_of
        if other and other != row.id:
            self._copies[row.id].add(other)
            self._copies[other].add(row.id)

    def taken(self, untaken: set[Match]) -> dict[str, Match]:
        kinds = (how for how in reversed(_CLOSEST_FIRST) if how not in untaken)
        by_id = {row_id: how for how in kinds for row_id in self.ids.get(how, ())}
        waiting = list(by_id)
        while waiting:
            new = self._copies.get(waiting.pop(), set()) - by_id.keys()
            by_id |= dict.fromkeys(new, "copy")
            waiting += new
        return by_id


def _match(query: Query, row: AnyRow) -> Match | None:
    if isinstance(row, StoredRow):
        return query.match(row.id, row.group, folded(row.text))
    return query.match(row.id, row.group, "\n".join([row.text, *row.cells, folded(Path(row.file).name)]))


def _malformed_in(
    corpus: RowFolder, folders: Sequence[RowFolder], hits: Sequence[tuple[RawRecord, Match]], raw: RawFiles
) -> dict[tuple[str, str, int], Match]:
    """The store has only the place of such a row, which holds where the corpus was made of today's file."""
    if corpus.statement is None or not corpus.is_corpus:
        return {}
    read = set(corpus.statement.request.inputs.values())
    ingests = (one.statement for one in folders if one.statement and one.statement.subjects.get(ROWS) in read)
    files = {digest for ingest in ingests for digest in ingest.request.inputs.values()}
    records = [(record, how) for record, how in hits if record.id is None]
    paths = raw.paths(record for record, _ in records)
    same = {name for name, path in paths.items() if sha256_file(path) in files}
    return {(one.source, one.file, one.line): how for one, how in records if (one.source, one.file) in same}
