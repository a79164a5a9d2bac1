"""Times a run that has nothing to do against a one-rule Snakefile, and checks that it reads no weights.

python benchmarks/noop.py [PROJECT] [--target results/tier1/final] [--runs 15]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tiertune.jobs.model_files import WEIGHT_SUFFIXES

LIMIT = 2.0
ONE_RULE = 'rule touch:\n    output: "done"\n    shell: "touch {output}"\n'
OPENED = "opened: "
WATCHING = f"""
import runpy, sys
sys.addaudithook(lambda event, arguments: event == "open" and print({OPENED!r} + str(arguments[0])))
runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
"""


def snakemake(folder: Path, target: str, *, watch: bool = False) -> str:
    start = ["-c", WATCHING] if watch else ["-m", "snakemake"]
    command = [sys.executable, *start, "--cores", "1", target]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def seconds_to_do_nothing(folder: Path, target: str) -> float:
    started = time.perf_counter()
    output = snakemake(folder, target)
    seconds = time.perf_counter() - started
    if "Nothing to be done" not in output:
        sys.exit(f"The run in {folder} had work to do:\n{output}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", type=Path, default=Path(), help="built first, if need be")
    parser.add_argument("--target", default="results/tier1/final")
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        (Path(temporary) / "Snakefile").write_text(ONE_RULE)
        runs = {"one rule": (Path(temporary), "done"), "tiertune": (arguments.project, arguments.target)}
        for run in runs.values():
            snakemake(*run)
        # Taken in turn, so that a slow minute of the machine falls on both.
        rounds = [[seconds_to_do_nothing(*run) for run in runs.values()] for _ in range(arguments.runs)]

    medians = []
    for name, seconds in zip(runs, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(seconds))
        print(f"{name}: median {medians[-1]:.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")
    ratio = medians[1] / medians[0]
    print(f"ratio: {ratio:.2f} (limit {LIMIT})")

    lines = snakemake(*runs["tiertune"], watch=True).splitlines()
    opened = [line.removeprefix(OPENED) for line in lines if line.startswith(OPENED)]
    weights = [name for name in opened if name.endswith((*WEIGHT_SUFFIXES, ".pt"))]
    print(f"weight files read: {len(weights)} of {len(opened)} files opened", *weights, sep="\n  ")
    sys.exit(ratio > LIMIT or bool(weights) or not opened)


if __name__ == "__main__":
    main()
