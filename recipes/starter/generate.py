"""Writes the starter's colon cancer cases beside this file. They are synthetic and not for clinical use.

Each answer follows from its findings by the TNM rules (8th edition), with N1a to N1c merged into N1.
"""

import csv
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

SEED = 2
CASES = 231
NOTICE = "Synthetic. Not for clinical use."

SITES = ("cecal", "ascending colon", "transverse colon", "descending colon", "sigmoid")
DEPTHS = {
    "T1": "submucosa",
    "T2": "muscle layer",
    "T3": "pericolic fat",
    "T4a": "serosal surface",
    "T4b": "adjacent organs",
}
NODES = {"N0": range(1), "N1": range(1, 4), "N2a": range(4, 7), "N2b": range(7, 10)}
SPREAD = {
    "M0": ("none",),
    "M1a": ("liver only", "lung only"),
    "M1b": ("liver and lung", "liver and bone"),
    "M1c": ("peritoneum",),
}
WITHOUT_SPREAD = {
    # N0, N1, N2a, N2b
    "T1": ("I", "IIIA", "IIIA", "IIIB"),
    "T2": ("I", "IIIA", "IIIB", "IIIB"),
    "T3": ("IIA", "IIIB", "IIIB", "IIIC"),
    "T4a": ("IIB", "IIIB", "IIIC", "IIIC"),
    "T4b": ("IIC", "IIIC", "IIIC", "IIIC"),
}


@dataclass(frozen=True)
class Case:
    findings: str
    reasoning: str
    stage: str

    @property
    def question(self) -> str:
        return f"{self.findings} What is the stage group?"

    @property
    def answer(self) -> str:
        return f"{self.reasoning}\nStage: {self.stage}"


def stage_group(t: str, n: str, m: str) -> str:
    return WITHOUT_SPREAD[t][list(NODES).index(n)] if m == "M0" else f"IV{m[-1].upper()}"


def make_cases(count: int = CASES) -> list[Case]:
    """Each stage group is about as common as any other, so that guessing one scores little."""
    generator = random.Random(SEED)
    by_stage = defaultdict(list)
    for categories in product(DEPTHS, NODES, SPREAD):
        by_stage[stage_group(*categories)].append(categories)
    cases: dict[Case, None] = {}
    while len(cases) < count:
        stage = sorted(by_stage)[len(cases) % len(by_stage)]
        t, n, m = generator.choice(by_stage[stage])
        nodes, spread = generator.choice(NODES[n]), generator.choice(SPREAD[m])
        findings = (
            f"A {generator.choice(SITES)} cancer invades the {DEPTHS[t]}. "
            f"Positive nodes: {nodes} of {generator.randint(12, 30)}. Distant spread: {spread}."
        ).replace("A a", "An a", 1)
        reasoning = f"{DEPTHS[t].capitalize()}: {t}. Nodes {nodes}: {n}. Spread {spread}: {m}."
        cases[Case(findings, reasoning, stage)] = None
    return list(cases)


def write_cases(folder: Path) -> None:
    cases = make_cases()
    with (folder / "chats.jsonl").open("w", encoding="utf-8", newline="") as file:
        for case in cases[0::3]:
            turns = [
                {"role": "user", "content": case.question},
                {"role": "assistant", "content": case.answer},
            ]
            file.write(json.dumps({"messages": turns, "notice": NOTICE}) + "\n")

    rows = [{"instruction": case.question, "output": case.answer} for case in cases[1::3]]
    document = json.dumps({"notice": NOTICE, "cases": rows}, indent=1) + "\n"
    (folder / "instructions.json").write_text(document, encoding="utf-8", newline="")

    with (folder / "registry.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("Findings", "Rationale", "Stage group", "Notice"))
        writer.writerows((case.findings, case.reasoning, case.stage, NOTICE) for case in cases[2::3])


if __name__ == "__main__":
    write_cases(Path(__file__).parent)
