"""Bounds that a tier must meet before it is exported."""

from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

from tiertune.config.evaluation import Bound
from tiertune.errors import UserError
from tiertune.evaluation.intervals import MIN_GROUPS
from tiertune.evaluation.metrics import PER_TOKEN
from tiertune.evaluation.tables import NO_VALUE
from tiertune.files import Json

_UNMEASURED = {"value": None, "low": None, "high": None, "rows": 0, "left_out": 0, "passed": False}
_ROUNDING = 1e-12
"""In floating point 0.9 - 0.92 is below -0.02."""


def judge(bounds: Sequence[Bound], report: Json) -> list[Json]:
    """`report` is `report.json`, or what `tables` gives for any marked pairs.

    What could not be measured fails its gate: nothing has shown that the bound is met.
    """
    sources, gates = report["sources"] | report["tests"], []
    for bound in bounds:
        gate = bound.model_dump() | _of_part(bound, sources.get(bound.source) if bound.source else report)
        pooled = gate["passed"] and not bound.source
        alone = {name: _of_part(bound, table) for name, table in sources.items()} if pooled else {}
        failing = {name: one for name, one in alone.items() if not one["passed"] and one["value"] is not None}
        warnings = [
            f"A gate passes on the eval rows, but {name} alone would fail it: "
            f"{describe_gate(gate | one | {'source': name})}."
            for name, one in failing.items()
        ]
        gates.append(gate | {"would_fail": list(failing), "warnings": warnings})
    return gates


def decision(gates: Sequence[Json]) -> str:
    if not gates:
        return "no gates"
    return "ship" if all(gate["passed"] for gate in gates) else "hold"


def _of_part(bound: Bound, table: Json | None) -> Json:
    """With `each`, the figures are those of the subgroup that fails worst or passes most narrowly."""
    if not bound.each or not table or not table["rows"]["held_out"]:
        return _of_table(bound, table) | {"subgroup": None, "subgroups": {}}
    parts = {value: _of_table(bound, part) for value, part in table["subgroups"][bound.each].items()}
    if list(parts) == [NO_VALUE]:
        return _unmeasured(f"no row has a value for {bound.each}") | {"subgroup": None, "subgroups": {}}
    worst = min(parts, key=lambda value: (parts[value]["passed"], _room(bound, parts[value])))
    return parts[worst] | {"subgroup": worst, "subgroups": parts}


def _of_table(bound: Bound, table: Json | None) -> Json:
    compared = (table["production"] if table and bound.of == "production" else table) or {"tuned": {}}
    if compared["tuned"].get(bound.metric) is None:
        return _unmeasured(_why_not(bound, table))
    difference = compared["differences"].get(bound.metric, {})
    if bound.of == "tuned":
        value, interval = compared["tuned"][bound.metric], compared["intervals"][bound.metric]
    else:
        value, interval = difference["value"], difference["cautious"]
    found = _UNMEASURED | {"value": value, **(interval or {}), "reason": None}
    found |= {key: difference.get(key, 0) for key in ("rows", "left_out")}
    if bound.bound == "interval" and not interval:
        return found | {"reason": f"an interval needs {MIN_GROUPS} groups of rows whose scores differ"}
    return found | {"passed": _room(bound, found) >= -_ROUNDING}


def _room(bound: Bound, found: Json) -> float:
    """How far inside the limits the figure is. What has none sorts last among failures."""
    if found["reason"]:
        return inf
    low, high = (found["low"], found["high"]) if bound.bound == "interval" else (found["value"],) * 2
    above = inf if bound.at_least is None else low - bound.at_least
    return float(min(above, inf if bound.at_most is None else bound.at_most - high))


def _unmeasured(reason: str) -> Json:
    return _UNMEASURED | {"reason": reason}


def _why_not(bound: Bound, table: Json | None) -> str:
    if not table or not table["rows"]["scored"]:
        return "no held-out row was scored"
    if table["tuned"].get(bound.metric) is None:
        rows = table["rows"]
        if rows["generated"] or rows["labelled"]:
            return f"it applies to none of the {rows['scored']} scored rows"
        return f"it applies to none of the {rows['scored']} scored rows, for which no answer was generated"
    if table["production"] and not table["production"]["same_tokens"] and bound.metric in PER_TOKEN:
        return "the production model splits the answers into other tokens"
    return "no row could be compared with the production model"


def describe_gate(gate: Json) -> str:
    subject = {"tuned": "{}", "difference": "the change in {}", "production": "{} minus production's"}
    words = [subject[gate["of"]].format(gate["metric"])]
    if gate["bound"] == "interval":
        words.insert(0, "the 95% interval of")
    words += [f"{word} {gate[key]}" for key, word in (("source", "on"), ("each", "for each")) if gate[key]]
    limits = [
        f"{key.replace('_', ' ')} {gate[key]:g}" for key in ("at_least", "at_most") if gate[key] is not None
    ]
    return f"{' '.join(words)} must be {' and '.join(limits)}, and {' '.join(_finding(gate))}"


def _finding(gate: Json) -> Iterator[str]:
    if gate["reason"]:
        yield "could not be measured"
    elif gate["bound"] == "interval":
        yield f"is {gate['low']:.6g} to {gate['high']:.6g}"
    else:
        yield f"is {gate['value']:.6g}"
    if gate["subgroup"] is not None:
        yield f"for {gate['subgroup']}"
    if gate["reason"]:
        yield f"({gate['reason']})"
    elif gate["left_out"]:
        yield f"(on {gate['rows']} of {gate['rows'] + gate['left_out']} rows)"
    elif gate["subgroup"] is not None:
        yield f"({gate['rows']} row{'s' * (gate['rows'] != 1)})"


def enforce(report: Json, page: Path) -> None:
    if failed := [describe_gate(gate) for gate in report["gates"] if not gate["passed"]]:
        raise UserError(
            f"{report['tier']} failed {len(failed)} of {len(report['gates'])} gates and is not exported: "
            f"{'; '.join(failed)}. See {page}, then train again or change `evaluation.gates`."
        )
