"""The data summary and the eval report, cut down to what cannot hold a patient's text.

Each field is picked by name, so that one which a later release adds stays out until it is named here.
Warnings, notes, class names, unused columns and subgroup values come from rows, so are counted or numbered.
"""

from collections.abc import Iterator, Sequence

from tiertune.chain.store import FORMAT_VERSION
from tiertune.files import Json
from tiertune.jobs.recorded_sources import RecordedSource

_COUNTS = ("read", "train", "eval", "test", "rejected")
_OF_A_SOURCE = (*_COUNTS, "reasons", "licence", "identifiers", "prompt_chars", "answer_chars")
_OF_A_GENERATOR = (
    *("teacher", "served", "answered_as", "judge", "check", "examples_from"),
    *("replies", "surplus", "cells_given_up", "coverage", "repetition"),
)
_OF_A_REPORT = ("project", "tier", "task", "verdict", "verdict_metric", "eval_rows_chose_checkpoint")
_OF_A_DIFFERENCE = ("value", "low", "high", "verdict", "rows")
_OF_A_GATE = (
    *("metric", "of", "bound", "source", "each", "at_least", "at_most"),
    *("value", "low", "high", "rows", "passed", "would_fail"),
)


def data_summary(summary: Json, sources: Sequence[RecordedSource]) -> Json:
    digests = {source.label: source.digests for source in sources}
    return {
        "format_version": FORMAT_VERSION,
        **_picked(summary, *_COUNTS, "identifiers", "benchmarks"),
        "forgotten": _picked(summary["forgotten"], "rows", "receipts") if summary.get("forgotten") else None,
        "warnings_left_out": len(summary["warnings"]),
        "sources": {
            name: _picked(source, *_OF_A_SOURCE)
            | {"unused_columns": len(source.get("unused_columns", ())), "files_sha256": digests[name]}
            | ({"synthetic": _synthetic(source["synthetic"])} if "synthetic" in source else {})
            for name, source in summary["sources"].items()
        },
    }


def _synthetic(made: Json) -> Json:
    """A check's reasons may quote a reply, so they are only counted."""
    return _picked(made, *_OF_A_GENERATOR) | {"refused": sum(made["refusals"].values())}


def results(report: Json, quantized: Json | None) -> Json:
    """`quantized` is the report of a quantized file, which was scored on the same rows."""
    values = _subgroup_values(report)

    def number(column: str, value: str) -> str:
        return f"value {values[column].index(value) + 1}"

    def table(given: Json) -> Json:
        subgroups = {
            column: {number(column, value): table(part) for value, part in sorted(parts.items())}
            for column, parts in given.get("subgroups", {}).items()
        }
        return {
            "rows": _numbers(given.get("rows")),
            "metrics": _metrics(given, "base"),
            "against_production": _metrics(given["production"], "production")
            if given.get("production")
            else {},
            "calibration": _numbers(given.get("calibration")),
            "subgroups": subgroups,
        }

    def judged(given: Json) -> Json:
        gates = [
            dict.fromkeys(_OF_A_GATE)
            | _picked(gate, *_OF_A_GATE)
            | {"subgroup": None if gate.get("subgroup") is None else number(gate["each"], gate["subgroup"])}
            for gate in given["gates"]
        ]
        # The first release stated no decision.
        decision = "no gates" if not gates else "ship" if all(gate["passed"] for gate in gates) else "hold"
        return {"decision": given.get("decision", decision), "gates": gates}

    return {
        "format_version": FORMAT_VERSION,
        **_picked(report, *_OF_A_REPORT),
        **judged(report),
        **table(report),
        "sources": {name: table(part) for name, part in report["sources"].items()},
        "tests": {name: table(part) for name, part in report.get("tests", {}).items()},
        "memorisation": report["memorisation"] and _picked(report["memorisation"], *_OF_A_DIFFERENCE),
        "notes_left_out": len(report["notes"]),
        "quantized": quantized
        and {
            "kind": quantized["kind"],
            **judged(quantized),
            **_beside_trained(quantized),
            "tests": {name: _beside_trained(part) for name, part in quantized["tests"].items()},
        },
    }


def _beside_trained(table: Json) -> Json:
    metrics = {
        name: {"trained": table["trained"].get(name), "tuned": table["quantized"].get(name)}
        | {"difference": _picked(difference, *_OF_A_DIFFERENCE) | {"verdict": difference["reading"]}}
        for name, difference in table["differences"].items()
    }
    return {"rows": _numbers(table["rows"]), "metrics": metrics}


def _metrics(table: Json, rival: str) -> Json:
    return {
        name: {rival: table[rival][name], "tuned": table["tuned"][name]}
        | {"difference": _picked(difference, *_OF_A_DIFFERENCE)}
        for name, difference in table["differences"].items()
    }


def _subgroup_values(report: Json) -> dict[str, list[str]]:
    """Each column's values in sorted order, from which whoever holds the report can tell the numbers."""
    values: dict[str, set[str]] = {}
    for column, parts in _subgroups(report):
        values.setdefault(column, set()).update(parts)
    return {column: sorted(seen) for column, seen in values.items()}


def _subgroups(report: Json) -> Iterator[tuple[str, Json]]:
    for table in (report, *report["sources"].values(), *report.get("tests", {}).values()):
        yield from table.get("subgroups", {}).items()


def _picked(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if name in fields}


def _numbers(fields: Json | None) -> Json:
    return {name: value for name, value in (fields or {}).items() if isinstance(value, int | float)}
