"""The answers of `trace` and `forget` as lines for a person, from what `--json` prints."""

from collections.abc import Iterator

from tiertune.files import Json

_ROWS_SHOWN = 50
_STATUS = {
    "train": "in the training set",
    "eval": "held out",
    "test": "in a test set",
    "rejected": "rejected",
}
_FATE = {
    "trained": "trained on it",
    "not_reached": "stopped before it reached it",
    "held_out": "held it out",
    "dropped": "dropped it",
    "rejected": "never saw this row",
    "other_source": "does not use its source",
    "unknown": "may have learnt from it",
}
_MATCHED = {
    "copy": ", a copy of another row here",
    "part of a word": ", which has it only inside a longer word",
    "generated": ", generated from it",
    "file only": ", which has it only in an unused column, a redacted text or its file's name",
}
_TIES = {
    "learnt": "learnt from it",
    "holds": "is from a build that holds it",
    "replies": "has requests and replies that come from it; `forget` takes out only those",
    "measured": "has figures that come from it",
    "unknown": "may hold it: what it read is not on record",
}


def trace_lines(report: Json) -> Iterator[str]:
    by_heading: dict[tuple[str, ...], list[Json]] = {}
    for row in report["records"]:
        by_heading.setdefault((_place(row), *_quoted(row)), []).append(row)
    for heading, in_each_corpus in by_heading.items():
        yield from heading
        for row in in_each_corpus:
            yield from _in_its_corpus(row)
    current = {
        (row["source"], row["file"], row["line"], row["id"]) for row in report["records"] if row["current"]
    }
    for row in report["raw_rows"]:
        if (row["source"], row["file"], row["line"], row["id"]) not in current:
            yield _place(row)
            state = (
                f"kept out by the receipt {row['forgotten']}" if row["forgotten"] else "not built from it yet"
            )
            yield f"  in the file as it is today: {state}"
    if report["forgotten"]:
        yield f"It was forgotten, under the receipt {report['forgotten']}."
    if not report["records"]:
        files = "" if report["raw_rows"] else " No source that was read has one."
        yield f"No corpus in the store has such a record, kept or rejected.{files}"
    if report["descendants"]:
        yield "Made from these rows:"
    yield from map(_descendant, report["descendants"])
    yield from (f"  {folder}  {_TIES['learnt']}" for folder in report["copies"])
    yield from (
        f"  {push['address']}  has {push['path']}, pushed on {push['date']}" for push in report["pushes"]
    )
    yield from (f"not searched: {gap}" for gap in report["not_searched"])


def forget_lines(report: Json) -> Iterator[str]:
    yield from (
        f"Finished the `forget` that was cut off. Its receipt is {path}." for path in report["finished"]
    )
    for row in report["rows"][:_ROWS_SHOWN]:
        yield _place(row)
        yield from _quoted(row)
    if len(report["rows"]) > _ROWS_SHOWN:
        yield f"... {len(report['rows'])} rows in all (--json lists them)"
    if report["group_mates"]:
        yield (
            f"{report['group_mates']} other rows stay, which share a group with one of these or with a copy. "
            "Give that group's `group_by` value to forget it whole."
        )
    if report["deletions"]:
        yield "Deleted:" if report["receipt"] else "To be deleted:"
    leftovers = [one for one in report["deletions"] if one["stage"] == "leftover"]
    yield from (_descendant(one) for one in report["deletions"] if one["stage"] != "leftover")
    if leftovers:
        yield f"  {len(leftovers)} receipts, drafts and logs that go with them or quote a row"
    yield from (f"not reached: {place}" for place in report["not_reached"])
    yield from (f"not searched: {gap}" for gap in report["not_searched"])
    if report["receipt"]:
        yield f"The receipt is {report['receipt']}. Keep its folder with the config. The next run rebuilds."
    elif report["to_do"]:
        yield "Nothing has changed yet. Add --yes to delete, and to keep these rows out of later builds."
    else:
        yield (
            "It is forgotten already." if report["ok"] else "No such row was found, and nothing has changed."
        )


def _in_its_corpus(row: Json) -> Iterator[str]:
    original = f" of {row['duplicate_of']}" if row["duplicate_of"] else ""
    reason = f" ({row['reason']}{original})" if row["reason"] else ""
    corpus = "the current corpus" if row["current"] else f"the corpus {row['corpus']}"
    yield f"  {corpus}: {_STATUS[row['status']]}{reason}"
    for use in row["uses"]:
        reason = f" ({use['reason']})" if use["reason"] and use["fate"] != "rejected" else ""
        yield f"    {use['tier']} ({use['model'] or 'no model yet'}): {_FATE[use['fate']]}{reason}"


def _place(row: Json) -> str:
    why = _MATCHED.get(row["matched"], "")
    return f"{row['file']}, line {row['line']} (source {row['source']}, id {row['id'] or 'none'}){why}"


def _quoted(row: Json) -> list[str]:
    return [f'  "{row["excerpt"]}"'] if row["excerpt"] else []


def _descendant(one: Json) -> str:
    return f"  {one['path']}  {_TIES[one['tie']]}"
