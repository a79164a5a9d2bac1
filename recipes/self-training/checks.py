"""Holds an answer to the TNM rules for colon cancer (8th edition), with N1a to N1c merged into N1."""

import re
from collections.abc import Mapping

DEPTHS = {
    "submucosa": "T1",
    "muscle layer": "T2",
    "pericolic fat": "T3",
    "serosal surface": "T4a",
    "adjacent organs": "T4b",
}
_FINDINGS = re.compile(r"invades the (.+)\. Positive nodes: (\d+) of \d+\. Distant spread: (.+)\. What")


def follows_the_rules(row: Mapping[str, str], variables: Mapping[str, str]) -> str | None:
    """Every step must be right, so that a stage group that is right by luck does not pass."""
    depth, nodes, spread = _FINDINGS.search(variables["question"]).groups()
    t, n, m = DEPTHS[depth], _nodes(int(nodes)), _metastasis(spread)
    steps = {
        "wrong T": f"{depth.capitalize()}: {t}.",
        "wrong N": f" Nodes {nodes}: {n}.",
        "wrong M": f" Spread {spread}: {m}.",
        "wrong stage group": f"\nStage: {_stage_group(t, int(nodes), m)}",
    }
    rest = row["response"].strip()
    for reason, step in steps.items():
        if not rest.startswith(step):
            return reason
        rest = rest.removeprefix(step)
    # "Stage: I" is also how "Stage: IIA" starts.
    return "wrong stage group" if rest else None


def _nodes(count: int) -> str:
    return "N0" if count == 0 else "N1" if count <= 3 else "N2a" if count <= 6 else "N2b"


def _metastasis(spread: str) -> str:
    return {"none": "M0", "peritoneum": "M1c"}.get(spread, "M1b" if " and " in spread else "M1a")


def _stage_group(t: str, nodes: int, m: str) -> str:
    if m != "M0":
        return f"IV{m[-1].upper()}"
    if nodes == 0:
        return {"T3": "IIA", "T4a": "IIB", "T4b": "IIC"}.get(t, "I")
    if nodes <= {"T1": 6, "T2": 3}.get(t, 0):
        return "IIIA"
    return "IIIC" if t == "T4b" or (t == "T4a" and nodes >= 4) or (t == "T3" and nodes >= 7) else "IIIB"
