"""What many rows share makes them neither duplicates nor twins, and what they really share still does."""

import json
import random
from itertools import product

import pytest

from support.corpora import distinct_rows, prose, qa

INSTRUCTIONS = prose("instructions", 300)


def word(*seed):
    return prose(str(seed), 1)


def form(entries, name="form", gap=30):
    """Made-up words throughout, so that no list of words that matter can tell the rows apart."""
    return " ".join(f"{prose(f'{name}{box}', gap)} {word(box, entry)}" for box, entry in enumerate(entries))


def forms(boxes, values, **options):
    """One answer for all, so that only the prompts can keep them apart."""
    return [qa(form(entries, **options), "Noted.") for entries in product(range(values), repeat=boxes)]


def groups(built):
    return {row["line"]: row["group"] for row in built.rows("origins")}


def test_the_tumour_board_forms_are_all_kept_and_some_held_out(corpora, shared_cases):
    built = corpora.of((shared_cases / "forms.jsonl").read_bytes())
    assert built.rejections == []
    assert len(set(groups(built).values())) == 64
    assert built.summary["eval"] > 0
    assert "64 rows share most of their prompt" in built.warnings


CORPORA = {
    "1,000 forms": lambda: forms(3, 10, gap=50),
    "boxes to tick": lambda: forms(10, 2, gap=12),
    "instructions": lambda: [qa(f"{INSTRUCTIONS} {prose(n, 8)}", "Yes.") for n in range(300)],
    "forms inside instructions": lambda: [
        qa(f"{INSTRUCTIONS * 2} {prose('more', 600)} {row['question']}", "Noted.")
        for name in "abc"
        for row in forms(2, 10, name=name, gap=45)
    ],
    "a system prompt": lambda: distinct_rows(300, system=INSTRUCTIONS),
    "plain texts": lambda: [{"text": row["question"]} for row in forms(3, 7, gap=50)],
}


@pytest.mark.parametrize("name", CORPORA)
def test_a_templated_corpus_keeps_its_rows_and_its_eval_share(corpora, name):
    rows = CORPORA[name]()
    built = corpora.of(rows, eval_fraction=0.2)
    assert built.rejections == []
    assert 0.12 < built.summary["eval"] / len(rows) < 0.28


def test_a_few_forms_among_many_other_rows_are_kept(corpora):
    """The second set is too varied to make a chain of twins, but for the pair that is one entry apart."""
    generator = random.Random(0)
    varied = [[generator.randrange(99) for _ in range(8)] for _ in range(20)]
    varied = [qa(form(entries, "varied", 15), "Noted.") for entries in (*varied, [-1, *varied[0][1:]])]
    assert corpora.of(forms(2, 3, gap=60) + distinct_rows(400) + varied).rejections == []


def test_copies_and_twins_are_still_found_inside_a_form(corpora):
    rows = [qa(f"{INSTRUCTIONS} {prose('more', 900)} {prose(n, 70)}", f"{word(n)}.") for n in range(60)]
    copy = rows[0] | {"question": f"{rows[0]['question']} again"}
    twin = qa(f"{rows[1]['question']} again", "Another answer.")
    built = corpora.of([*rows, copy, twin])
    assert built.rejections == [(61, "near duplicate")]
    assert groups(built)[62] == groups(built)[2]
    assert len(set(groups(built).values())) == 60


def test_a_polite_copy_of_a_form_is_a_duplicate(corpora):
    rows = forms(3, 4, gap=50)
    built = corpora.of([*rows, qa(f"Please: {rows[5]['question'].upper()}", "Noted!")])
    assert built.rejections == [(65, "near duplicate")]


def test_questions_on_one_passage_and_windows_over_one_text_stay_together(corpora):
    questions = [qa(f"{prose(n % 15, 200)} {prose(f'ask {n}', 6)}", word(n)) for n in range(300)]
    assert len(set(groups(corpora.of(questions)).values())) == 15
    words = prose("book", 900).split()
    windows = [qa(" ".join(words[start : start + 200]), word(start)) for start in range(0, 700, 10)]
    assert len(set(groups(corpora.of(windows)).values())) == 1


def test_the_order_of_forms_changes_nothing(corpora):
    rows = forms(3, 7, gap=50)
    built = [corpora.of(each) for each in (rows, random.Random(0).sample(rows + rows[:9], len(rows) + 9))]
    assert built[0].rows("eval") == built[1].rows("eval") != []


@pytest.mark.parametrize("held_out_as", ["source", "benchmark"])
def test_test_forms_remove_their_copies_from_training_and_no_others(corpora, held_out_as):
    rows = random.Random(0).sample(forms(3, 6, gap=50), 216)
    files = {"train.jsonl": rows[:190], "test.jsonl": rows[187:]}
    sources, test = {"train": {"path": "train.jsonl", "split": "train"}}, {"path": "test.jsonl"}
    if held_out_as == "source":
        built = corpora.build(files, sources | {"test": test | {"split": "eval"}})
    else:
        built = corpora.build(files, sources, benchmarks={"test": test})
    assert [line for line, _ in built.rejections] == [188, 189, 190]


SHORT, LONG = prose("short", 40), prose("long", 200)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{SHORT} north", f"{SHORT} south"),
        (SHORT, f"{SHORT} unless pregnant"),
        (f"{SHORT} salt then sugar", f"{SHORT} sugar then salt"),
        ("return a * b", "return a / b"),
        (LONG, f"{LONG} {prose('a further sentence', 12)}"),
        (f"{LONG} ablation", f"{LONG} immunotherapy"),
        (json.dumps({"note": SHORT, "go": "north"}), json.dumps({"note": SHORT, "go": "south"})),
    ],
    ids=["word", "condition", "order", "sign", "sentence", "treatment", "json"],
)
def test_rows_whose_answers_differ_in_substance_are_both_kept(corpora, first, second):
    assert corpora.of([qa(INSTRUCTIONS, first), qa(f"{INSTRUCTIONS} again", second)]).rejections == []


def test_one_other_word_in_a_long_answer_counts_if_the_prompt_is_the_same(corpora):
    assert corpora.of([qa("Where?", f"{LONG} {way}") for way in ("north", "south")]).rejections == []


def test_one_other_word_in_a_long_answer_counts_if_the_rest_is_a_form(corpora):
    rows = [qa(prose(n), f"{LONG} {word(n)}") for n in range(20)]
    assert corpora.of([*rows, qa(f"{prose(0)} again", f"{LONG} south")]).rejections == []


def test_a_few_words_changed_in_long_rows_still_make_a_duplicate(corpora):
    def changed(text):
        return " ".join("other" if n in (30, 90, 150) else each for n, each in enumerate(text.split()))

    built = corpora.of([qa(changed(INSTRUCTIONS), changed(LONG)), qa(INSTRUCTIONS, LONG)])
    assert built.rejections == [(2, "near duplicate")]
