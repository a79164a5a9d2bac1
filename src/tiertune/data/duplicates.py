"""Removes rows that repeat another, exactly or nearly. Only twins can, so only they are read again."""

import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import xxhash

from tiertune.chain.cores import on_cores
from tiertune.data.content import answer_text, prompt_text, system_text, turn_text
from tiertune.data.corpus import Corpus
from tiertune.data.facts import facts, one_negates_the_other
from tiertune.data.reasons import Reason
from tiertune.data.shingles import Hashes, Indexes
from tiertune.data.similarity import Sketches
from tiertune.data.twins import Twins
from tiertune.files import Json

_COMPARED = 1000
"""A row is compared with at most this many of its cluster: the kept ones nearest to it in length."""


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
    """Rows near a kept one in both prompt and answer, with the same facts and the same system prompt."""
    rows = _in_company(corpus, twins.chains)
    partitions = _digests(corpus, _facts_digest, rows)
    answers = Sketches(corpus.batches(answer_text, rows), len(rows), twins.threshold, spill)
    for cluster in _clusters(answers.chains(partitions + twins.chains[rows].astype(np.uint64))):
        kept = [cluster[0]]
        for place in cluster[1:]:
            row, others = int(rows[place]), np.array(kept[-_COMPARED:])
            if len(others) > 1:
                others = others[
                    twins.prompts.may_be_near(row, rows[others]) & answers.may_be_near(place, others)
                ]
            for other in others.tolist():
                original = int(rows[other])
                if (
                    twins.prompts.are_near(row, original)
                    and answers.are_near(place, other)
                    and not one_negates_the_other(
                        _vocabulary(corpus.row(row)), _vocabulary(corpus.row(original))
                    )
                ):
                    corpus.reject(row, Reason.NEAR_DUPLICATE)
                    corpus.kept_instead[row] = original
                    break
            else:
                kept.append(place)


def _in_company(corpus: Corpus, labels: Hashes | Indexes) -> Indexes:
    """The kept rows that share their label, in the order of their claim to stay, which content decides."""
    rows = np.flatnonzero(corpus.kept)
    _, which, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[which] > 1]
    length = corpus.prompt_chars[rows] + corpus.answer_chars[rows]
    return rows[
        np.lexsort((corpus.groups[rows], corpus.sources[rows], corpus.ids[rows], length, -corpus.sides[rows]))
    ]


def _clusters(labels: Indexes) -> Iterator[list[int]]:
    order = np.argsort(labels, kind="stable")
    return (
        part.tolist() for part in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(part) > 1
    )


def _digests(corpus: Corpus, digest: Callable[[Json], int], rows: Indexes) -> Hashes:
    batches: Iterator[list[int]] = on_cores(list, corpus.batches(digest, rows))
    return np.fromiter(chain.from_iterable(batches), np.uint64, len(rows))


def _text_digest(row: Json) -> int:
    turns = [f"{turn['role']} {turn_text(turn)}" for turn in row.get("messages", ())] or [row["text"]]
    unspaced = "\0".join(" ".join(part.split()) for part in (system_text(row), *turns))
    return _digest(unicodedata.normalize("NFC", unspaced))


def _facts_digest(row: Json) -> int:
    roles = (turn["role"] for turn in row.get("messages", ()))
    return _digest(
        "\0".join((*roles, *system_text(row).split(), facts(prompt_text(row)), facts(answer_text(row))))
    )


def _vocabulary(row: Json) -> set[str]:
    return {
        word.strip(".,;:!?()\"'") for word in set(f"{prompt_text(row)} {answer_text(row)}".lower().split())
    }


def _digest(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
