"""The answers of the audit commands as lines for a person. Each function takes what `--json` prints."""

import re
from collections.abc import Iterator, Sequence

from tiertune.files import Json, size_in_words

_ROWS_SHOWN = 10


def verification(report: Json) -> Iterator[str]:
    for entry in report["unchecked"]:
        yield f"not checked  {entry['path']} ({entry['reason']})"
    for entry in report["notes"]:
        yield f"note  {entry['path']} {entry['note']}"
    for entry in report["stale"]:
        yield f"STALE  {entry['path']} {entry['reason']}"
    for entry in report["faults"]:
        yield f"FAULT  {entry['path']} {entry['problem']}"
    verdict = f"{len(report['faults'])} at fault" if report["faults"] else "all match their records"
    limits = {"stale": report["stale"], "not checked": report["unchecked"]}
    rest = "".join(f"; {len(entries)} {what}" for what, entries in limits.items() if entries)
    yield f"{'OK' if report['ok'] else 'FAILED'}: read {report['files_read']} files, {verdict}{rest}."
    if report["signed_by"]:
        yield f"Signed by the given key (id {report['signed_by'][:16]})."


def bundle(report: Json) -> Iterator[str]:
    yield from report["warnings"]
    if not report["has_results"]:
        yield f"`snakemake --cores 1 results/{report['tier']}/eval/report.html` evaluates today's final/."
    signer = report["signed_by"]
    signed = f"signed by the key {signer[:16]}" if signer else "unsigned, since there is no `signing_key`"
    yield f"Wrote {report['path']} for {report['model']}: {len(report['files'])} files, {signed}."
    yield "It holds no row's text, but does hold the config and its paths. Read it before you send it."


def reproduction(report: Json) -> Iterator[str]:
    yield from _changes(report["changes"])
    yield from (f"DIFFERENT  {name}" for name in report["different"])
    yield from (f"superseded  {name}" for name in report["superseded"])
    yield from (f"not replayed: {limit}" for limit in report["not_replayed"] if not report["ok"])
    yield from (f"taken as it is, not built again: {start}" for start in report["taken_as_given"])
    same, different, superseded = (len(report[kind]) for kind in ("identical", "different", "superseded"))
    verdict, total = "Reproduced" if report["ok"] else "Not reproduced", same + different + superseded
    rest = f"; this version writes {superseded} reports or intermediate files another way" * bool(superseded)
    yield f"{verdict}: {same} of the {total} files behind {report['original']} came out identical{rest}."


def comparison(report: Json) -> Iterator[str]:
    lines = [*_rows(report["rows"]), *_changes(report["changes"])]
    yield f"From {report['a']} to {report['b']}:"
    yield from lines or ["nothing differs"]


def inventory(report: Json) -> Iterator[str]:
    for build in (*report["builds"], *(build | {"state": "freed"} for build in report["freed"])):
        name, size = build["name"] or "-", size_in_words(build["bytes"])
        yield f"{build['state']:<10}  {size:>9}  {build['made']}  {build['path']}  {name}"
    if report["freed"]:
        yield f"Freed {len(report['freed'])} builds, {_size(report['freed'])}."
    for state, option in (("unused", "--free"), ("unfinished", "--free-unfinished")):
        if builds := [build for build in report["builds"] if build["state"] == state]:
            yield f"{len(builds)} {state}, {_size(builds)}. `tiertune store {option}` deletes them."
    if not report["builds"]:
        yield "The store is empty."


def pins(report: Json) -> Iterator[str]:
    for pin in report["pins"]:
        change = "unchanged" if pin["old"] == pin["new"] else f"{_short(pin['old'])} -> {_short(pin['new'])}"
        yield f"{pin['repository']}@{pin['revision']}: {change}"
    if not report["pins"]:
        yield "Nothing is pinned yet."


def _rows(rows: Json | None) -> Iterator[str]:
    if rows is None:
        yield "rows: the corpora differ, and one of them is in no store here"
        return
    for change, changed in rows.items():
        if changed:
            yield f"rows {change}: {len(changed)}"
        for row in changed[:_ROWS_SHOWN]:
            yield f"  {row['id']}  {row['split']}  {row['file']}, line {row['line']}"
        if len(changed) > _ROWS_SHOWN:
            yield "  ... (--json lists them all)"


def _changes(topics: Json) -> Iterator[str]:
    for topic, changes in topics.items():
        if changes:
            yield f"{topic.replace('_', ' ')}:"
        for name, values in changes.items():
            yield f"  {name}: {_short(values['a'])} -> {_short(values['b'])}"


def _short(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    return "none" if value is None else re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", str(value))


def _size(builds: Sequence[Json]) -> str:
    return size_in_words(sum(build["bytes"] for build in builds))
