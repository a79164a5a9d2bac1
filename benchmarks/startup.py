"""Times a tiny build's whole command, in this checkout and in another. Nearly all of it is fixed cost.

python benchmarks/startup.py --against OTHER_CHECKOUT [--target results/tier1/final] [--runs 5]
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

LIMIT = 0.7
HERE = Path(__file__).resolve().parents[1]
TINY_PROJECT = """
from pathlib import Path
from support import models, project
project.ProjectFolder.create(Path("template"), models.tiny_model("llama"))
"""


class Seconds(NamedTuple):
    wall: float
    cpu: float


def python(arguments: list[str], folder: Path, search_path: list[Path], bytecode: Path) -> Seconds:
    """Both checkouts run from bytecode, as an installation does, even where Python may not write it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, search_path))
    environment["PYTHONPYCACHEPREFIX"] = str(bytecode)
    before = clocks()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    after = clocks()
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return Seconds(after.wall - before.wall, after.cpu - before.cpu)


def clocks() -> Seconds:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Seconds(time.perf_counter(), children.ru_utime + children.ru_stime)


def build(checkout: Path, target: str, scratch: Path) -> Seconds:
    project = shutil.copytree(scratch / "template", scratch / "project")
    command = ["-m", "snakemake", "--snakefile", str(checkout / "Snakefile"), "--cores", "1", target]
    seconds = python(command, project, [checkout / "src"], scratch / "bytecode")
    shutil.rmtree(project)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a checkout that these packages can run")
    parser.add_argument("--target", default="results/tier1/final")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    checkouts = [arguments.against.resolve(), HERE]
    if not (checkouts[0] / "src/tiertune").is_dir():
        parser.error(f"{arguments.against} is not a checkout of tiertune")

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        python(["-c", TINY_PROJECT], scratch, [HERE / "src", HERE / "tests"], scratch / "bytecode")
        # Taken in turn, so that a slow minute of the machine falls on both. The first round compiles.
        _, *rounds = (
            [build(checkout, arguments.target, scratch) for checkout in checkouts]
            for _ in range(1 + arguments.runs)
        )

    medians = []
    for checkout, runs in zip(checkouts, zip(*rounds, strict=True), strict=True):
        wall, cpu = zip(*runs, strict=True)
        medians.append(statistics.median(wall))
        print(
            f"{checkout}: median {medians[-1]:.1f} s, from {min(wall):.1f} to {max(wall):.1f}; "
            f"{statistics.median(cpu):.1f} s of CPU"
        )
    ratio = medians[1] / medians[0]
    print(f"ratio: {ratio:.2f} (limit {LIMIT})")
    sys.exit(ratio > LIMIT)


if __name__ == "__main__":
    main()
