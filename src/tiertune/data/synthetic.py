"""What `summary.json` says of a generated source: its teacher, its coverage and its repetition."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tiertune.data.content import answer_text, prompt_text
from tiertune.data.corpus import Corpus, draw
from tiertune.data.shingles import WORDS, Indexes, shingle_batches
from tiertune.files import Json, read_jsonl
from tiertune.jobs.generation import GENERATED, Generate

SAMPLE_ROWS = 1000
"""More rows repeat more of each other, so a fixed number makes two generators comparable."""

_OF_THE_GENERATOR = (
    *("teacher", "served", "answered_as", "judge", "check", "examples_from"),
    *("replies", "surplus", "refusals", "cells_given_up"),
)


def describe_synthetic(summary: Json, corpus: Corpus, jobs: Iterable[Generate], seed: int) -> None:
    for job in jobs:
        made, kept = job.summary, np.flatnonzero(corpus.of_source(job.name) & corpus.kept)
        coverage = _coverage(job, corpus.kept[corpus.of_source(job.name)].tolist())
        summary["sources"][job.name]["synthetic"] = {
            **{name: getattr(made, name) for name in _OF_THE_GENERATOR},
            "coverage": coverage,
            "repetition": _repetition(corpus, kept, seed),
        }
        summary["warnings"] += (f"{job.name}: {gap}" for gap in _gaps(coverage, made.rows) if len(kept))


def _coverage(job: Generate, is_kept: Sequence[bool]) -> Json:
    """Curation may take more rows of one value than of another, so they are counted again after it."""
    written = job.summary.coverage
    kept = {name: Counter[str]() for name in written}
    for row, stays in zip(read_jsonl(job.folder / GENERATED), is_kept, strict=True) if written else ():
        for name, values in kept.items():
            values[str(row["cell"][name])] += stays
    return {
        name: {value: {"written": rows, "kept": kept[name][value]} for value, rows in values.items()}
        for name, values in written.items()
    }


def _gaps(coverage: Json, rows: int) -> Iterator[str]:
    for name, values in coverage.items():
        if rows >= len(values) and (absent := [value for value in values if not values[value]["kept"]]):
            more = f", or {len(absent) - 3} other values" * (len(absent) > 3)
            yield f"no row in the corpus has `{name}` {' or '.join(map(repr, absent[:3]))}{more}."


def _repetition(corpus: Corpus, rows: Indexes, seed: int) -> Json:
    sample = list(corpus.rows(rows[np.argsort(draw(corpus.ids[rows], seed, "repetition"))[:SAMPLE_ROWS]]))
    parts = {"prompt": map(prompt_text, sample), "answer": map(answer_text, sample)}
    texts = {part: list(filter(None, found)) for part, found in parts.items()}
    return {part: repetition(found) for part, found in texts.items() if found}


def repetition(texts: Sequence[str]) -> Json:
    """`repeated_phrases` is the mean share of a text's runs of five words that another text has too."""
    batches = list(shingle_batches(texts))
    phrases, sizes = (np.concatenate([getattr(one, name) for one in batches]) for name in ("hashes", "sizes"))
    _, which, counts = np.unique(phrases, return_inverse=True, return_counts=True)
    repeated = np.add.reduceat((counts[which] > 1).astype(np.int64), np.cumsum(sizes) - sizes) / sizes
    openings = Counter(tuple(text.casefold().split(maxsplit=WORDS)[:WORDS]) for text in texts)
    return {
        "rows": len(texts),
        "distinct": len(set(texts)),
        "same_opening": max(openings.values()),
        "repeated_phrases": round(float(repeated.mean()), 4),
    }
