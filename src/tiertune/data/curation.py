"""The steps that decide which rows are kept, and on which side."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tiertune.config.data import Data
from tiertune.data.corpus import AUTO, EVAL, TEST, TRAIN, Corpus
from tiertune.data.duplicates import remove_exact_duplicates, remove_near_duplicates
from tiertune.data.overlap import remove_benchmark_overlap, remove_overlap
from tiertune.data.reasons import Reason
from tiertune.data.splitting import mix, split, tie
from tiertune.data.twins import Twins


def assign_sides(
    corpus: Corpus, benchmarks: Mapping[str, Path], data: Data, seed: int, scratch: Path, stack: ExitStack
) -> tuple[dict[str, int], list[str]]:
    """Returns how many rows overlap each benchmark, and warnings."""

    def spill() -> IO[bytes]:
        return stack.enter_context(TemporaryFile(dir=scratch))

    def remove_duplicates(twins: Twins) -> None:
        remove_exact_duplicates(corpus, twins)
        if data.remove_near_duplicates:
            remove_near_duplicates(corpus, twins, spill())

    # Test rows take their twins out of the other sides, and have no further say in them.
    is_test = corpus.sides == TEST
    if is_test.any():
        twins = Twins(corpus, data.twin_threshold, spill())
        remove_overlap(corpus, twins, TEST, Reason.OVERLAPS_TEST)
        with corpus.without(~is_test):
            remove_duplicates(twins)
            tie(corpus, twins)
    with corpus.without(is_test):
        twins = Twins(corpus, data.twin_threshold, spill())
        overlaps = {
            name: remove_benchmark_overlap(corpus, twins, build) for name, build in benchmarks.items()
        }
        remove_overlap(corpus, twins, EVAL, Reason.OVERLAPS_EVAL)
        remove_duplicates(twins)
        warnings = split(corpus, twins, data.eval_fraction, seed)
    mix(corpus, {name: data.sources[name] for name in data.sources if name in corpus.names}, seed)
    return overlaps, warnings


def keep_in_training(corpus: Corpus, lists_of_ids: Iterable[Path]) -> None:
    """For the rows that a teacher was shown, which the rows that it wrote could otherwise push into eval."""
    ids = [int(row_id, 16) for path in lists_of_ids for row_id in path.read_text(encoding="utf-8").split()]
    corpus.sides[(corpus.sides == AUTO) & np.isin(corpus.ids, np.array(ids, np.uint64))] = TRAIN
