"""Whether a tier reads its images: its held-out accuracy with each image swapped for another.

    python benchmarks/shuffled_images.py [--tier tier1] [--seed 0]

Run it in a project that has the tier's report, with a `label` that is read from generated answers. The base
and the tuned labels are the report's. Rows that share an image get the same other one, and the 95% intervals
resample whole groups of rows.
"""

import argparse
import random
from pathlib import Path

import numpy as np

import tiertune
from tiertune.chain.project import RESULTS
from tiertune.config import load_config
from tiertune.errors import UserError, exit_on_user_error
from tiertune.evaluation.intervals import Difference, paired_difference
from tiertune.evaluation.labels import find_label, is_labelled
from tiertune.evaluation.outcomes import Pair, read_pairs
from tiertune.modeling.prompts import last_answer
from tiertune.records import IMAGES, read_records

CORPUS = RESULTS / "data"


def swaps(names: set[str], seed: int) -> dict[str, str]:
    """No image stays in its place."""
    if len(names) < 2:
        raise UserError("The held-out rows with a label show fewer than two images.")
    order = random.Random(seed).sample(sorted(names), len(names))
    return dict(zip(order, order[1:] + order[:1], strict=True))


def shuffled_answers(pairs: list[Pair], final: Path, seed: int) -> list[str]:
    other = swaps({name for pair in pairs for name in pair.images}, seed)
    records = {record.id: record for record in read_records(CORPUS / "eval.jsonl")}
    return tiertune.load(final).predict(
        {
            "messages": last_answer(records[pair.id])[0],
            "images": [str(CORPUS / IMAGES / other[name]) for name in pair.images],
        }
        for pair in pairs
    )


def accuracy(pairs: list[Pair], first: dict[str, object], second: dict[str, object], seed: int) -> Difference:
    def counts(labels: dict[str, object]) -> np.ndarray:
        return np.array(
            [(str(labels[pair.id] or "").casefold() == str(pair.label).casefold(), 1.0) for pair in pairs]
        )

    def share(sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums[..., 0] / sums[..., 1])

    groups = [pair.group for pair in pairs]
    return paired_difference(counts(first), counts(second), groups, share, higher_is_better=True, seed=seed)


def print_table(title: str, pairs: list[Pair], labels: dict[str, dict[str, object]], seed: int) -> None:
    print(f"{title}: {len(pairs)} rows in {len({pair.group for pair in pairs})} groups")
    for name, own in labels.items():
        found = accuracy(pairs, labels["tuned"], own, seed)
        line = f"  {name:9}{found.tuned:6.1%}"
        if found.of_tuned:
            line += f" ({found.of_tuned.low:.1%} to {found.of_tuned.high:.1%})"
        if name != "tuned" and found.low is not None:
            line += f", {found.value:+.1%} from tuned ({found.low:+.1%} to {found.high:+.1%})"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tier", default="tier1")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle and the intervals")
    given = parser.parse_args()
    label = load_config(Path("config.yaml")).evaluation.label
    if not label or label.choices:
        raise UserError("This needs an `evaluation.label` without `choices`.")
    scored = read_pairs(RESULTS / given.tier / "eval/predictions.jsonl")
    pairs = [pair for pair in scored if pair.images and pair.split == "eval" and is_labelled(pair)]
    answers = zip(pairs, shuffled_answers(pairs, RESULTS / given.tier / "final", given.seed), strict=True)
    labels: dict[str, dict[str, object]] = {
        "base": {pair.id: pair.base.label for pair in pairs},
        "tuned": {pair.id: pair.tuned.label for pair in pairs},
        "shuffled": {pair.id: find_label(label.pattern, answer) for pair, answer in answers},
    }
    print_table("All", pairs, labels, given.seed)
    for column, value in sorted({item for pair in pairs for item in pair.subgroups.items()}):
        within = [pair for pair in pairs if pair.subgroups.get(column) == value]
        print_table(f"{column} {value}", within, labels, given.seed)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
