"""Times `tiertune predict` and a batched transformers script on the same rows, each as a whole process.

    python benchmarks/predicting.py FILE [--tier tier1] [--batch-sizes 16 64 256] [--repeats 2]

Run it in a project that has results/TIER/merged. The script is handed that model and the finished prompts,
sorts them by length, and counts at its best batch size. Exits 1 if tiertune is slower, or answers otherwise.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from math import inf
from pathlib import Path

from tiertune.chain.project import Project
from tiertune.config import load_config
from tiertune.errors import exit_on_user_error
from tiertune.files import read_json, read_jsonl, write_json
from tiertune.serving.published import Published, sources_of
from tiertune.serving.reading import InputFile

BASELINE = Path(__file__).with_name("predicting_baseline.py")


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="rows that the tier can all answer")
    parser.add_argument("--tier", default="tier1")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run of each counts")
    given = parser.parse_args()
    project = Project(load_config(Path("config.yaml")))
    model, limit = Published.of(project, given.tier), project.config.evaluation.max_new_tokens
    questions = InputFile(given.file).ask(sources_of([model], None), model.identifiers).questions

    with tempfile.TemporaryDirectory() as folder:
        chats, ours, theirs = (Path(folder, name) for name in ("chats.json", "ours.jsonl", "theirs.json"))
        write_json(chats, [question.content["messages"] for question in questions if question.content])
        script = [BASELINE, model.folder.with_name("merged"), chats, theirs, limit]
        commands = {
            "tiertune": ["-m", "tiertune", "predict", given.file, "--out", ours, "--tier", given.tier],
            **{f"transformers, {size} a batch": [*script, size] for size in given.batch_sizes},
        }
        best = dict.fromkeys(commands, inf)
        for name in [*commands] * given.repeats:
            best[name] = min(best[name], seconds(*commands[name]))
        pairs = list(zip(read_jsonl(ours), read_json(theirs), strict=True))

    for name, taken in best.items():
        print(f"{name}: {taken:.1f} s, {len(pairs) / taken:.1f} rows/s")
    own, same = best.pop("tiertune"), sum(line["answer"] == other for line, other in pairs)
    print(f"ratio: {min(best.values()) / own:.2f} (target 1); {same} of {len(pairs)} answers are the same")
    sys.exit(own > min(best.values()) or same < len(pairs))


if __name__ == "__main__":
    with exit_on_user_error():
        main()
