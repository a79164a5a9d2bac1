"""Times a DPO step in tiertune and in TRL's DPOTrainer at its best settings, on the same tokens.

    python benchmarks/dpo.py PAIRS [--pairs 16] [--steps 4] [--best-batch 2 4 8]

PAIRS is a file of preference pairs. Every step is its first pairs, and neither side's time includes the
reference model, which both score beforehand. Exits 1 if tiertune is not 1.3 times as fast.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from training_contenders import Bench, Failure
from training_workload import fetch_model

from tiertune.errors import exit_on_user_error
from tiertune.files import read_json
from tiertune.offline import disable_telemetry

TARGET = 1.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="a JSON array of rows with `chosen` and `rejected`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--best-batch", type=int, nargs="+", default=[2, 4, 8])
    given = parser.parse_args()
    rows = [row for row in read_json(given.file) if row["chosen"] != row["rejected"]][: given.pairs]

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), fetch_model(given.model), given.pairs, "qlora", objective="dpo")
        bench.write_project(rows, given.steps)
        results = [bench.run_tiertune()]
        bench.measure_machine()
        for batch in given.best_batch:
            result = bench.run_peer(
                f"TRL, {batch} pairs a pass", "trl-dpo", given.steps, batch=batch, tuned=True
            )
            if isinstance(result, Failure):
                sys.exit(result.reason)
            results.append(result)

    for result in results:
        print(f"{result.name}: {result.tokens_per_second:.0f} tokens/s, first loss {result.first_loss:.4f}")
    ratio = results[0].tokens_per_second / max(result.tokens_per_second for result in results[1:])
    print(f"ratio: {ratio:.2f} (target {TARGET})")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    disable_telemetry()
    with exit_on_user_error():
        main()
