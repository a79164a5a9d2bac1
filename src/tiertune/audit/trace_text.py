"""The answer of `trace` as lines for a person, from what `--json` prints."""

from collections.abc import Iterator

from tiertune.files import Json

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


def trace_lines(report: Json) -> Iterator[str]:
    for row in report["records"]:
        reason = f" ({row['reason']})" if row["reason"] else ""
        corpus = "the current corpus" if row["current"] else f"the corpus {row['corpus']}"
        yield f"{row['file']}, line {row['line']} (source {row['source']}, id {row['id'] or 'none'})"
        yield f'  "{row["excerpt"]}"'
        yield f"  {corpus}: {_STATUS[row['status']]}{reason}"
        for use in row["uses"]:
            reason = f" ({use['reason']})" if use["reason"] and use["fate"] != "rejected" else ""
            yield f"  {use['tier']} ({use['model'] or 'no model yet'}): {_FATE[use['fate']]}{reason}"
    if not report["records"]:
        yield "No corpus in the store has such a record, kept or rejected."
    yield from (f"not searched: {gap}" for gap in report["not_searched"])
