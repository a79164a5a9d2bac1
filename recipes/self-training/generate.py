"""Writes new colon cancer cases beside this file. They are synthetic and not for clinical use."""

import csv
import runpy
from pathlib import Path

STARTER = runpy.run_path(str(Path(__file__).parents[1] / "starter/generate.py"))
QUESTIONS, TESTS = 154, 110
"""Fourteen and ten of each of the eleven stage groups."""


def write_cases(folder: Path) -> None:
    seen, notice = STARTER["CASES"], STARTER["NOTICE"]
    cases = STARTER["make_cases"](seen + QUESTIONS + TESTS)[seen:]
    tables = {
        "questions.csv": [["question"], *([case.question] for case in cases[:QUESTIONS])],
        "test.csv": [
            ["question", "answer", "notice"],
            *([case.question, case.answer, notice] for case in cases[QUESTIONS:]),
        ],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    write_cases(Path(__file__).parent)
