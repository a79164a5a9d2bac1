import json
import random
from itertools import combinations
from tempfile import TemporaryFile

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from support.corpora import distinct_rows, prose, qa
from tiertune.data.similarity import Sketches


def test_the_eval_share_is_near_what_was_asked_and_follows_the_seed(corpora):
    rows = distinct_rows(1000)
    built = corpora.of(rows, eval_fraction=0.2)
    assert 160 <= built.summary["eval"] <= 240
    assert corpora.of(rows, eval_fraction=0.2, seed=7).sides != built.sides
    assert corpora.of(rows, eval_fraction=0).summary["eval"] == 0


def test_twins_share_a_side_whatever_their_answers_and_system_prompts(corpora):
    rows = []
    for n in range(60):
        rows += [
            qa(f"{prose(n)} no spread", "Local."),
            qa(f"{prose(n)} new spread", "Distant.", system="Be brief."),
        ]
    sides = corpora.of(rows, eval_fraction=0.5).sides
    assert [sides[line] for line in range(1, 121, 2)] == [sides[line] for line in range(2, 121, 2)]
    assert set(sides.values()) == {"train", "eval"}


@pytest.mark.parametrize(("words", "groups"), [(40, 1), (20, 2)])
def test_long_prompts_one_word_apart_are_twins(corpora, words, groups):
    rows = [qa(f"{prose(1, 10)} {word} {prose(2, words - 11)}", "A") for word in ("left", "right")]
    assert len({origin["group"] for origin in corpora.of(rows).rows("origins")}) == groups


def test_a_new_twin_that_adds_words_joins_the_row_that_was_there(corpora):
    rows = [qa(prose(n), "A") for n in range(40)]
    before = corpora.of(rows, eval_fraction=0.5).sides
    after = corpora.of(rows + [qa(f"{prose(n)} please", "B") for n in range(40)], eval_fraction=0.5).sides
    assert after.items() > before.items()


def test_a_shared_answer_or_system_prompt_ties_nothing(corpora):
    rows = [row | {"answer": prose("same", 200), "system": prose("system", 200)} for row in distinct_rows(30)]
    assert len({origin["group"] for origin in corpora.of(rows).rows("origins")}) == 30


def test_a_group_stays_on_one_side_across_sources_and_spellings(corpora):
    first = [row | {"patient": f"{n:03}"} for n, row in enumerate(distinct_rows(40))]
    second = [row | {"Patient": float(n)} for n, row in enumerate(distinct_rows(40, 40))] + [qa("Q", "A")]
    sources = {name: {"path": f"{name}.jsonl", "group_by": "patient"} for name in "ab"}
    built = corpora.build({"a.jsonl": first, "b.jsonl": second}, sources, eval_fraction=0.5)
    held_out = [
        {row["line"] for row in built.rows("origins") if (row["source"], row["split"]) == (name, "eval")}
        for name in "ab"
    ]
    assert held_out[0] == held_out[1] != set()
    assert built.rejections == [(41, "empty group_by field")]


def test_a_removed_duplicate_still_ties_its_group(corpora):
    rows = []
    for n in range(30):
        shared, own = distinct_rows(2, 2 * n)
        rows += [shared | {"ward": f"a{n}"}, shared | {"ward": f"b{n}"}, own | {"ward": f"b{n}"}]
    built = corpora.of(rows, source={"group_by": "ward"})
    assert len({origin["group"] for origin in built.rows("origins")}) == 30


@pytest.mark.parametrize("seed", range(4))
def test_a_chain_too_large_for_the_eval_share_trains_with_a_warning(corpora, seed):
    words = prose("drift", 400).split()
    chain = [qa(" ".join(words[4 * n : 4 * n + 60]), f"Answer {n}") for n in range(80)]
    built = corpora.of(chain + distinct_rows(20), eval_fraction=0.7, seed=seed)
    assert {built.sides[line] for line in range(1, 81)} == {"train"}
    assert "chain 80 rows" in built.warnings


def test_a_twin_of_a_training_source_is_not_held_out(corpora):
    rows = distinct_rows(30)
    files = {"fixed.jsonl": rows, "free.jsonl": [row | {"answer": "Other."} for row in rows]}
    sources = {"fixed": {"path": "fixed.jsonl", "split": "train"}, "free": {"path": "free.jsonl"}}
    assert corpora.build(files, sources, eval_fraction=0.5).summary["train"] == 60


def test_training_rows_that_overlap_an_eval_source_are_removed(corpora):
    test = [qa(prose("one"), "A", patient=1), qa(prose("two"), "B", patient=2)]
    train = [
        test[0],
        qa(f"{prose('two')} again", "C", patient=3),
        qa("Other", "D", patient=2),
        qa("Fine", "E", patient=4),
    ]
    sources = {
        name: {"path": f"{name}.jsonl", "split": name, "group_by": "patient"} for name in ("train", "eval")
    }
    built = corpora.build({"train.jsonl": train, "eval.jsonl": test}, sources)
    assert built.summary["sources"]["train"]["reasons"] == {"overlaps the eval set": 3}
    assert (built.summary["train"], built.summary["eval"]) == (1, 2)


def test_rows_that_hold_a_benchmarks_question_are_removed_however_it_is_wrapped(corpora):
    questions = [prose("listed", 14), "Define ascites.", prose("unlisted", 14)]
    rows = [
        qa(f"{prose('context')}\nQuestion: {questions[0]}?", "A"),
        {"text": f"{prose('page')} {questions[0].upper()} {prose('more')}"},
        qa("define ascites", "B"),
        qa(questions[2], "C"),
        qa(" ".join(questions[0].split()[:7]), "D"),
    ]
    files = {
        "rows.jsonl": rows,
        "exam.jsonl": [{"id": n, "question": question} for n, question in enumerate(questions)],
        "ids.txt": "0\n1\n",
    }
    exam = {"path": "exam.jsonl", "eval_ids": {"path": "ids.txt", "field": "id"}}
    built = corpora.build(files, {"rows": {"path": "rows.jsonl"}}, benchmarks={"exam": exam})
    assert built.rejections == [(line, "overlaps a benchmark") for line in (1, 2, 3)]
    assert (built.summary["read"], built.summary["benchmarks"]) == (5, {"exam": {"removed": 3}})


def test_listed_ids_are_the_eval_set(corpora, refused):
    files = {"rows.json": json.dumps({f"k{n}": row for n, row in enumerate(distinct_rows(20))}, indent=0)}
    sources = {"rows": {"path": "rows.json", "split": "train", "eval_ids": {"path": "ids.json"}}}
    built = corpora.build(files | {"ids.json": '{"k0": "yes", "k2": "no", "gone": "no"}'}, sources)
    assert sorted(line for line, side in built.sides.items() if side == "eval") == [2, 10]
    assert "1 of the 3 eval_ids" in built.warnings
    assert "eval_ids.field" in refused(corpora.build, files | {"ids.json": "[1, 2]"}, sources)


@pytest.mark.parametrize("threshold", [0.6, 0.8, 0.95])
@pytest.mark.parametrize("boilerplate", [0, 60])
def test_chains_equal_those_from_comparing_every_pair(threshold, boilerplate):
    generator, texts = random.Random(0), []
    for family in range(60):
        words = prose(family, generator.choice([3, 8, 40, 200])).split()
        for _ in range(5):
            words[generator.randrange(len(words))] = prose(generator.random(), 1) * generator.randint(1, 3)
            texts.append(f"{prose('form', boilerplate)} {' '.join(words)}")

    def shingles(text):
        words = text.split()
        return {tuple(words[start : start + 5]) for start in range(max(len(words) - 4, 1))}

    near = np.zeros((len(texts), len(texts)), bool)
    for (i, first), (j, second) in combinations(enumerate(map(shingles, texts)), 2):
        near[i, j] = len(first & second) / len(first | second) >= threshold
    count, expected = connected_components(near, directed=False)
    with TemporaryFile() as spill:
        labels = Sketches([texts], len(texts), threshold, spill).chains()
    assert 1 < count < len(texts)
    assert np.array_equal(labels[:, None] == labels, expected[:, None] == expected)


def test_text_without_spaces_has_twins_too(corpora):
    text = "".join(map(chr, range(0x4E00, 0x4E50)))
    built = corpora.of([qa(text, "A"), qa(text + "癌", "B"), qa(text[::-1], "C")])
    assert len({origin["group"] for origin in built.rows("origins")}) == 2
