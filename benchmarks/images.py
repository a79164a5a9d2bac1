"""Times two epochs on rows with images, in tiertune and in TRL's SFTTrainer at its best settings.

    python benchmarks/images.py VQA_RAD [--rows 12] [--per-image 1] [--best-batch 2 6]

VQA_RAD is a folder with that data set's JSON files and its images/. An epoch is one step over all the rows,
so the first losses can be compared. With one question an image, tiertune reuses features only between the
epochs. Both times include decoding the images, and neither includes loading the model.
Exits 1 if tiertune is not 1.3 times as fast, or if the first losses differ.
"""

import argparse
import math
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from training_contenders import Bench, Failure
from training_workload import fetch_model

from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import Json, read_json
from tiertune.offline import disable_telemetry

TARGET, EPOCHS = 1.3, 2


def questions(folder: Path, count: int, per_image: int) -> list[Json]:
    by_image: dict[str, dict[str, str]] = defaultdict(dict)
    for row in (row for file in sorted(folder.glob("*.json")) for row in read_json(file)):
        by_image[row["image_name"]][row["question"].strip()] = str(row["answer"]).strip()
    rows = [
        {"prompt": question, "completion": answer, "image": name}
        for name, answers in by_image.items()
        for question, answer in list(answers.items())[:per_image]
    ]
    if len(rows) < count:
        raise UserError(f"{folder} gives {len(rows)} rows, and this needs {count}. Lower --rows.")
    return rows[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--max-image-pixels", type=int, default=512 * 512)
    parser.add_argument("--rows", type=int, default=12)
    parser.add_argument("--per-image", type=int, default=1, help="the most questions about one image")
    parser.add_argument("--best-batch", type=int, nargs="+", default=[2, 6], help="TRL's rows in a pass")
    given = parser.parse_args()
    if given.rows < 2 or any(batch < 1 or given.rows % batch for batch in (2, *given.best_batch)):
        parser.error("--rows must be a multiple of 2 and of each --best-batch")
    rows = questions(given.data, given.rows, given.per_image)

    with tempfile.TemporaryDirectory() as folder:
        for row in rows:
            shutil.copy(given.data / "images" / row["image"], folder)
        bench = Bench(Path(folder), fetch_model(given.model), given.rows, "lora")
        bench.write_project(rows, EPOCHS, max_image_pixels=given.max_image_pixels)
        ours, peers = bench.run_tiertune(), []
        print(bench.measure_machine()["hardware"])
        for batch in given.best_batch:
            name, script = f"TRL, {batch} rows a pass", "images_baseline.py"
            result = bench.run_peer(name, "trl", EPOCHS, batch=batch, tuned=True, script=script)
            if isinstance(result, Failure):
                sys.exit(result.reason)
            peers.append(result)

    for each in (ours, *peers):
        epochs = " + ".join(f"{seconds:.1f}" for seconds in each.step_seconds)
        print(
            f"{each.name}: {epochs} s, first loss {each.first_loss:.4f}, {sum(each.step_tokens):,} tokens; "
            f"the whole command {each.command_seconds:.0f} s and {each.peak_memory_bytes / 1e9:.1f} GB"
        )
    ratio = min(sum(each.step_seconds) for each in peers) / sum(ours.step_seconds)
    print(f"ratio: {ratio:.2f} (target {TARGET})")
    if not all(math.isclose(each.first_loss, ours.first_loss, rel_tol=1e-3) for each in peers):
        sys.exit("The first losses differ, so the two did not do the same work.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    disable_telemetry()
    with exit_on_user_error():
        main()
