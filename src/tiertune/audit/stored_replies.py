"""The requests to teachers and their replies, in the journals and in the builds of `generate`."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from tiertune.audit.query import Match, Query
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.store import Statement
from tiertune.files import Json
from tiertune.identity import folded, text_of
from tiertune.jobs.generation import REPLIES, Generate
from tiertune.jobs.journal import JOURNALS, entries


def journals(results: ResultsFolder) -> list[Path]:
    return sorted(results.locate(JOURNALS).glob("[!.]*.jsonl"))


class Replies:
    """One pass over them: the ids that match, and what was made from what."""

    def __init__(self, query: Query, results: ResultsFolder) -> None:
        self.ids: dict[Match, set[str]] = defaultdict(set)
        self.leads_to: dict[str, set[str]] = defaultdict(set)
        self._in_file: dict[Path, set[str]] = defaultdict(set)
        self._sent_to: dict[str, set[str]] = defaultdict(set)
        self._journals = journals(results)
        builds = map(Statement.of_build, results.builds(Generate.stage))
        for path in (*self._journals, *(results.checked(build, REPLIES) for build in builds)):
            for line, entry in entries(path):
                self._add(query, path, entry or _as_entry(line))

    def among(self, ids: Collection[str]) -> set[str]:
        return {one for held in self._in_file.values() for one in held.intersection(ids)}

    def journals_with(self, ids: Collection[str]) -> list[Path]:
        return [path for path in self._journals if not self._in_file[path].isdisjoint(ids)]

    def servers_with(self, ids: Collection[str]) -> list[str]:
        return sorted(server for server, sent in self._sent_to.items() if not sent.isdisjoint(ids))

    def _add(self, query: Query, path: Path, entry: Json) -> None:
        entry_id = entry["id"]
        self._in_file[path].add(entry_id)
        if how := query.match(entry_id, entry.get("group"), folded(text_of(_texts(entry)))):
            self.ids[how].add(entry_id)
        for parent in entry.get("from", ()):
            self.leads_to[parent].add(entry_id)
        if row := entry.get("row"):  # A row and the replies behind it have the same text.
            self.leads_to[entry_id].add(row)
            self.leads_to[row].update(entry["from"])
        if server := entry.get("server"):
            self._sent_to[server].add(entry_id)


def _texts(entry: Json) -> Iterator[object]:
    yield entry.get("request", {}).get("messages")
    yield from map(entry.get("reply", {}).get, ("text", "reasoning"))


def _as_entry(damaged: bytes) -> Json:
    return {
        "id": hashlib.sha256(damaged).hexdigest()[:16],
        "reply": {"text": damaged.decode(errors="replace")},
    }
