"""What `forget` will delete, what it cannot reach, and the marks that will keep the rows out."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tiertune.audit.query import Match, Query
from tiertune.audit.reach import Descendant, Reach, not_searched
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.audit.search import Found, RawFiles, search
from tiertune.audit.stored_rows import RowFolder, all_row_folders
from tiertune.chain.signing import BUNDLE_SUFFIX
from tiertune.chain.store import RECEIPTS, SIGNATURES
from tiertune.files import Json, files_under
from tiertune.identity import folded, key
from tiertune.jobs.forgotten import Marks

_QUOTED_EXAMPLE = "the first example, with what is trained on in [[ ]]:"
"""In a log of an earlier release, which goes on to quote a row that may be in no corpus any more."""
_OWN_CELL_CHARS = 60
"""A shorter cell, such as a label or a date, may well be the next patient's too."""
_LARGEST_READ = 2**28


@dataclass(frozen=True)
class Place:
    source: str
    file: str
    line: int
    id: str | None
    matched: Match
    excerpt: str


@dataclass(frozen=True)
class Forgetting:
    rows: list[Place]
    group_mates: int
    deletions: list[Descendant]
    not_reached: list[str]
    not_searched: list[str]
    marks: Json
    emptied: list[RowFolder]
    """The folders of rows among the deletions."""
    ids: set[str]

    @property
    def is_empty(self) -> bool:
        return not self.deletions and not self.marks["marks"]

    @classmethod
    def plan(cls, query: Query, raw: RawFiles, results: ResultsFolder) -> "Forgetting":
        folders = all_row_folders(results)
        found = search(query, raw, folders, results, whole_words=True)
        reach = Reach(found, results)
        deletions = reach.descendants()
        gone = {Path(one.path).absolute() for one in deletions}
        quoting = _quoting(query, found.ids, results, gone)
        ours = (results.path / "logs", results.path / "data", results.root / ".snakemake")
        logs = [path for path in quoting if any(map(path.is_relative_to, ours))]
        leftovers = [*logs, *_records_of(gone, results), *(_drafts(results) if deletions else ())]
        return cls(
            rows=_places(query, found),
            group_mates=found.group_mates,
            deletions=deletions + [Descendant(shown(path), "leftover", "holds", False) for path in leftovers],
            not_reached=list(_not_reached(query, found, raw, reach, results, sorted({*quoting} - {*logs}))),
            not_searched=not_searched(found, raw, reach),
            marks=Marks.read().of_new(_keys(query, found, raw, reach)),
            emptied=[folder for folder in folders if folder.path in gone],
            ids=found.ids,
        )


def _places(query: Query, found: Found) -> list[Place]:
    """Each row once: where it is today or, if it has left the sources, where it was."""
    today = {row.id for row, _ in found.raw}
    earlier = {row.id: (row, how) for row, how in found.rows if row.id not in today}
    as_typed = {row.id: row.text for row, _ in chain(*found.stored.values()) if row.id}
    return [
        Place(
            row.source, row.file, row.line, row.id, how, query.excerpt(as_typed.get(row.id or "", row.text))
        )
        for row, how in chain(found.raw, earlier.values())
    ]


def _keys(query: Query, found: Found, raw: RawFiles, reach: Reach) -> Iterator[str]:
    yield from (key("id", row_id) for row_id in found.ids)
    if any(how == "group" for _, how in found.rows):
        yield key("group", query.group or "")
    if not query.is_common and any(how == "group" or query.needle in row.cells for row, how in found.raw):
        yield key("cell", query.needle)
    # A row's longest cell of its own still tells it when both the template and the export have changed.
    hers = {(row.source, row.file, row.line, row.id) for row, _ in found.raw}
    own = {cell for row, _ in found.raw for cell in row.cells if len(cell) >= _OWN_CELL_CHARS}
    for row in raw.records() if own else ():
        if (row.source, row.file, row.line, row.id) not in hers:
            own.difference_update(row.cells)
    for row, _ in found.raw:
        yield from [row.whole] if row.cells else []
        if longest := max(own.intersection(row.cells), key=len, default=None):
            yield key("cell", longest)
    yield from (key("weights", digest) for digest in reach.descent.learnt_weights())


def _sharing_images(found: Found, raw: RawFiles) -> int:
    images, ids = {name for row, _ in found.raw for name in row.images}, found.ids
    others = (row for row in (raw.records() if images else ()) if row.id not in ids)
    marks = Marks.read()
    return sum(not images.isdisjoint(row.images) and not marks.receipt_for(row.keys()) for row in others)


def _quoting(query: Query, ids: Collection[str], results: ResultsFolder, gone: set[Path]) -> list[Path]:
    """The files that no statement accounts for, such as logs, and that quote the rows."""

    def quotes(path: Path) -> bool:
        if not 0 < path.stat().st_size < _LARGEST_READ:
            return False
        text = folded(path.read_bytes().decode(errors="replace"))
        named = not query.is_common and query.needle in text and query.is_in(text)
        return named or _QUOTED_EXAMPLE in text or any(row_id in text for row_id in ids)

    recorded = {path for receipt in results.receipts().values() for path in results.published(receipt)}
    tops = [*results.path.glob("*"), results.root / ".snakemake"]
    files = (file for top in tops if top != results.store for file in _files(top))
    return [
        file
        for file in files
        if file not in recorded and gone.isdisjoint((file, *file.parents)) and quotes(file)
    ]


def _files(path: Path) -> Iterable[Path]:
    return [path] if path.is_file() else files_under(path).values()


def _records_of(gone: set[Path], results: ResultsFolder) -> Iterator[Path]:
    """The receipts and signatures of the builds that go."""
    for label, receipt in results.receipts().items():
        if results.locate(receipt.request.folder) in gone:
            yield results.locate(RECEIPTS / f"{label}.json")
            yield from filter(Path.exists, [results.locate(SIGNATURES / f"{label}{BUNDLE_SUFFIX}")])


def _drafts(results: ResultsFolder) -> Iterator[Path]:
    """Half-written copies that a kill has left."""
    for pattern in (".*.partial", "*/.*.partial", "store/*/.*.partial"):
        yield from results.path.glob(pattern)


def _not_reached(
    query: Query, found: Found, raw: RawFiles, reach: Reach, results: ResultsFolder, quoting: list[Path]
) -> Iterator[str]:
    """It goes into the receipt, so it never spells out the query."""

    def named(path: Path) -> str:
        name = shown(path.absolute())
        return "a file that is named after it" if query.is_in(folded(name)) and not query.is_common else name

    paths = raw.paths(row for row, _ in found.raw)
    for (source, file), path in paths.items():
        lines = [str(row.line) for row, _ in found.raw if (row.source, row.file) == (source, file)]
        yield f"the raw rows in {named(path)} (source {source}), line {', '.join(lines)}"
        if named(path) != shown(path.absolute()):
            yield "that file's name, which the records of every model will hold until the file is removed"
    files = sorted({file for row, _ in found.raw for file in row.image_files})
    yield from (f"the image in {named(Path(file))}" for file in files if os.path.isfile(file))  # noqa: PTH113
    if sharers := _sharing_images(found, raw):
        yield f"the images that {sharers} other rows show too, and keep in the corpus: forget those as well"
    yield from (f"whatever the server at {server} kept of the requests" for server in found.servers)
    yield from (f"the upload of {push.path} to {push.address}, on {push.date}" for push in reach.pushes())
    yield from (f"the model in {named(Path(folder))}, outside results/" for folder in reach.copies())
    elsewhere = {folder.results.path for folder in found.stored} - {results.path}
    yield from (
        f"the corpus in {named(path)}: run `forget` in that project too" for path in sorted(elsewhere)
    )
    yield from (f"{named(path)}, which is not tiertune's to delete" for path in quoting)
    if found.rows:
        yield "backups, copies of results/ or of a model, bundles, and answers that `predict` wrote"
