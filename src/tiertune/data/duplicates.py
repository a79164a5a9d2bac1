"""Removes rows that repeat another, exactly or nearly. Only twins can, so only they are read again."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import xxhash

from tiertune.chain.cores import on_cores
from tiertune.data.boilerplate import FEW, tally
from tiertune.data.content import answer_text, prompt_text, system_text, turn_text
from tiertune.data.corpus import TEST, Corpus
from tiertune.data.differences import Difference, say_the_same
from tiertune.data.facts import facts
from tiertune.data.reasons import Reason
from tiertune.data.shingles import Hashes, Indexes, shingle_batches
from tiertune.data.similarity import NOTHING, Sketches, sets_of
from tiertune.data.twins import Twins
from tiertune.files import Json

_CANDIDATES = 1000
_COMPARED = 8
"""A row is compared with the most alike of the kept rows of its cluster that are nearest to it in length."""
_SAMPLE = 2000


def remove_exact_duplicates(corpus: Corpus, twins: Twins) -> None:
    """Rows that differ only in white space, or in how their accents are encoded."""
    rows = _in_company(corpus, twins.prompts.keys)
    keys = _digests(corpus, _text_digest, rows)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    originals = rows[firsts][which]
    copies = rows != originals
    corpus.reject(rows[copies], Reason.DUPLICATE)
    corpus.kept_instead.update(zip(rows[copies].tolist(), originals[copies].tolist(), strict=True))


def remove_near_duplicates(corpus: Corpus, twins: Twins, spill: IO[bytes]) -> None:
    """Rows that say what a kept one says, in both prompt and answer, under the same system prompt."""
    rows = _in_company(corpus, twins.chains)
    partitions = _digests(corpus, _facts_digest, rows)
    answers = Sketches(corpus.batches(answer_text, rows), len(rows), twins.threshold, spill)
    clusters = list(sets_of(answers.chains(partitions + twins.chains[rows].astype(np.uint64))))
    everywhere = _boilerplate(corpus) if clusters else NOTHING
    for cluster in clusters:
        boilerplate = [everywhere]
        if len(cluster) > FEW:  # A form that is too rare for the corpus's sample.
            samples = twins.prompts.sample(rows[cluster], _SAMPLE), answers.sample(cluster, _SAMPLE)
            boilerplate += map(_common, samples)
        first, *rest = cluster.tolist()
        kept = [first]
        for place in rest:
            row, others = int(rows[place]), np.array(kept[-_CANDIDATES:])
            if len(others) > _COMPARED:
                apart = twins.prompts.least_apart(row, rows[others]) + answers.least_apart(place, others)
                others = others[np.sort(np.argsort(apart, kind="stable")[:_COMPARED])]
            for other in others.tolist():
                original = int(rows[other])
                pair = corpus.row(row), corpus.row(original)
                prompt = Difference.of(
                    map(prompt_text, pair), twins.prompts.compare(row, original), boilerplate
                )
                answer = Difference.of(map(answer_text, pair), answers.compare(place, other), boilerplate)
                if say_the_same(prompt, answer, twins.threshold):
                    corpus.reject(row, Reason.NEAR_DUPLICATE)
                    corpus.kept_instead[row] = original
                    break
            else:
                kept.append(place)
    # An exact copy's original may itself have gone.
    instead = corpus.kept_instead
    instead.update({row: instead[original] for row, original in instead.items() if original in instead})


def _boilerplate(corpus: Corpus) -> Hashes:
    """From a sample of each source, which the rows' content picks."""
    read = np.unique(corpus.sources[corpus.sides != TEST])
    size = max(_SAMPLE // max(len(read), 1), _SAMPLE // 10)
    sources = (np.flatnonzero(corpus.kept & corpus.of_source(name)) for name in corpus.names)
    sample = np.concatenate([rows[np.argsort(corpus.ids[rows])[:size]] for rows in sources])
    texts = (view(row) for row in corpus.rows(sample) for view in (prompt_text, answer_text))
    distinct = {
        key: each
        for sets in shingle_batches(texts)
        for key, each in zip(sets.keys(), sets.each(), strict=True)
    }
    return _common(distinct.values())


def _common(texts: Iterable[Hashes]) -> Hashes:
    shingles, counts = tally(texts)
    return shingles[counts > FEW]


def _in_company(corpus: Corpus, labels: Hashes | Indexes) -> Indexes:
    """The kept rows that share their label, in the order of their claim to stay, which content decides."""
    rows = np.flatnonzero(corpus.kept)
    _, which, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[which] > 1]
    length = corpus.prompt_chars[rows] + corpus.answer_chars[rows]
    return rows[
        np.lexsort((corpus.groups[rows], corpus.sources[rows], corpus.ids[rows], length, -corpus.sides[rows]))
    ]


def _digests(corpus: Corpus, digest: Callable[[Json], int], rows: Indexes) -> Hashes:
    batches: Iterator[list[int]] = on_cores(list, corpus.batches(digest, rows))
    return np.fromiter(chain.from_iterable(batches), np.uint64, len(rows))


def _text_digest(row: Json) -> int:
    turns = [f"{turn['role']} {turn_text(turn)}" for turn in row.get("messages", ())] or [row["text"]]
    unspaced = "\0".join(
        " ".join(part.split()) for part in (system_text(row), *turns, *row.get("images", ()))
    )
    return _digest(unicodedata.normalize("NFC", unspaced))


def _facts_digest(row: Json) -> int:
    roles = (turn["role"] for turn in row.get("messages", ()))
    said = facts(prompt_text(row)), facts(answer_text(row))
    return _digest("\0".join((*roles, *system_text(row).split(), *said, *row.get("images", ()))))


def _digest(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
