import hashlib
import random
import re

import pytest

from support.corpora import distinct_rows, prose, qa
from tiertune.data import facts
from tiertune.jobs.data import Curate, Ingest

PROMPT, ANSWER = prose("prompt", 150), prose("answer", 150)


def test_keywords_match_whole_words_only(corpora):
    prompts = ["Can I walk?", "Is it ALK-positive?", "Radiation\ntherapy?", "Is Cancerville near?", "TUMOUR"]
    rows = [qa(prompt, "Yes.") for prompt in prompts]
    assert corpora.of(rows, source={"keywords": "oncology"}).rejections == [
        (1, "no keyword"),
        (4, "no keyword"),
    ]
    rows = [qa("CD4+ cells?", "x"), qa("CD44 cells?", "x"), qa("Un écran?", "x"), qa("Un cran?", "x")]
    assert sorted(corpora.of(rows, source={"keywords": ["cd4+", "cran"]}).sides) == [1, 4]


def test_length_limits_count_prompt_and_answer(corpora):
    built = corpora.of(
        [qa("a", "b"), qa("four", "five"), qa("c", "d" * 20)], source={"min_chars": 5, "max_chars": 20}
    )
    assert built.rejections == [(1, "too short"), (3, "too long")]


def test_too_many_faulty_rows_stop_the_build_but_duplicates_and_filtered_rows_do_not(corpora, refused):
    rows = distinct_rows(19)
    clean = corpora.of([*rows, *rows, qa("Q", "")], source={"max_chars": 200}, max_rejected_fraction=0.05)
    assert clean.summary["rejected"] == 20
    message = refused(corpora.of, [*rows, qa("P", ""), qa("Q", "")], max_rejected_fraction=0.05)
    assert "2 of the 21 rows of 'rows'" in message
    assert "rows.jsonl, line 20: empty answer" in message


def test_a_corpus_with_nothing_left_stops_the_build(corpora, refused):
    assert "no keyword: 3" in refused(corpora.of, distinct_rows(3), source={"keywords": "oncology"})


def test_a_duplicate_points_to_the_row_kept_in_its_place(corpora):
    built = corpora.build(
        {"a.jsonl": [qa("Is  it\nT2?", "Oui, lésé. ")], "b.jsonl": [qa("Is it T2?", "Oui, lésé.")]}
    )
    [kept], [rejected] = built.kept, built.rows("rejected")
    assert (kept["source"], rejected["source"], rejected["reason"]) == ("b", "a", "duplicate")
    assert rejected["duplicate_of"] == kept["id"]
    assert "Is  it\nT2?" in built.rows("rejected_text")[0]["text"]


def test_a_near_duplicate_is_near_in_both_prompt_and_answer(corpora):
    rows = [
        qa(PROMPT, ANSWER),
        qa(f"Please: {PROMPT.upper()}", f"{ANSWER} Thanks!"),
        qa(PROMPT, prose("other answer")),
        qa(prose("other prompt"), ANSWER),
        qa(PROMPT, ANSWER, system="Another system prompt"),
    ]
    assert corpora.of(rows).rejections == [(2, "near duplicate")]
    assert corpora.of(rows, remove_near_duplicates=False).rejections == []


def test_a_duplicate_names_a_row_that_was_kept(corpora):
    prompts = [PROMPT, f"{PROMPT} Thanks."]
    corpus = corpora.of([qa(prompt, ANSWER) for prompt in prompts * 2])
    assert {row["duplicate_of"] for row in corpus.rows("rejected")} == {row["id"] for row in corpus.kept}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("50 mg", "75 mg"),
        ("5 mg", "5 mcg"),
        ("1.5 mg", "1-5 mg"),
        ("0.5 mg", "5 mg"),
        ("every 3 weeks", "every 3 days"),
        ("two cycles", "three cycles"),
        ("stage II", "stage III"),
        ("pT2a", "pT2b"),
        ("HER2+ disease", "HER2- disease"),
        ("< 5 cm", "> 5 cm"),
        ("$5", "€5"),
        ("PSA ↑", "PSA ↓"),
        ("☐ smoker", "☒ smoker"),
        ("no ascites", "new ascites"),
        ("does recur", "doesn't recur"),
        ("no fever but pain", "fever but no pain"),
        ("cisplatin", "carboplatin"),
        ("resectable", "unresectable"),
        ("hypokalemia", "hyperkalemia"),
    ],
)
def test_rows_that_differ_in_a_fact_are_both_kept(corpora, first, second):
    in_prompt = [qa(f"{PROMPT} {fact}", ANSWER) for fact in (first, second)]
    in_answer = [qa(ANSWER, f"{fact} {PROMPT}") for fact in (first, second)]
    assert corpora.of(in_prompt + in_answer).rejections == []


def test_a_row_is_removed_only_for_one_that_is_kept(corpora):
    """The second is near both others, which are not near each other."""
    words = prose("drift", 140).split()
    rows = [qa(" ".join(words[:length]), "Yes.") for length in (100, 118, 140)]
    assert corpora.of(rows).rejections == [(2, "near duplicate")]


def test_a_canned_answer_is_reported_and_a_class_label_is_not(corpora):
    canned = [
        row | {"answer": "Please consult the relevant guidelines for this patient."}
        for row in distinct_rows(9)
    ]
    labels = [row | {"answer": "benign"} for row in distinct_rows(9, start=9)]
    warnings = corpora.build({"canned.jsonl": canned, "labels.jsonl": labels}, eval_fraction=0).summary[
        "warnings"
    ]
    assert [warning.split(" answers")[0] for warning in warnings] == ["canned: 9 of its 9"]


def test_a_cap_draws_by_the_seed_and_not_by_the_order(corpora):
    rows, cap = distinct_rows(60), {"max_rows": 20}
    first = corpora.of(rows, source=cap)
    assert first.summary["sources"]["rows"]["reasons"] == {"over max_rows": 40}
    assert set(corpora.of(random.Random(0).sample(rows, 60), source=cap).texts) == set(first.texts)
    assert set(corpora.of(rows, source=cap, seed=1).texts) != set(first.texts)


def test_weights_thin_the_training_rows_to_their_ratio(corpora):
    files = {"a.jsonl": distinct_rows(30), "b.jsonl": distinct_rows(50, 30), "c.jsonl": distinct_rows(7, 80)}
    sources = {
        "a": {"path": "a.jsonl", "weight": 3},
        "b": {"path": "b.jsonl", "weight": 1},
        "c": {"path": "c.jsonl"},
    }
    summary = corpora.build(files, sources, eval_fraction=0).summary["sources"]
    assert {name: source["train"] for name, source in summary.items()} == {"a": 30, "b": 10, "c": 7}


def test_the_report_shows_funnel_mix_and_licence_and_needs_no_network(corpora):
    rows = [*distinct_rows(6), *distinct_rows(2), qa("Q", "")]
    built = corpora.of(rows, source={"licence": "CC <BY>"}, eval_fraction=0)
    html = (built.folder / "report.html").read_text(encoding="utf-8")
    text = " ".join(re.sub("<[^>]+>", " ", html).split())
    assert "rows CC &lt;BY&gt; 9 3 0 6 100.0%" in text
    assert "read 9 empty answer 1 8 duplicate 2 6" in text
    assert "rows prompt or text 95 95 95 95" in text
    assert not re.search("https?:|<script", html)


def test_output_changes_only_with_a_raised_version(corpora):
    """If this fails, raise the stage's `version` and record the new digest beside it."""
    rows = [
        *distinct_rows(40),
        qa(PROMPT, ANSWER),
        qa(f"{PROMPT} too", ANSWER),
        qa("Mail a@b.org", "No"),
        qa("Q", ""),
    ]
    project = corpora.project({"rows.jsonl": [*rows, rows[0]]}, identifiers="redact", eval_fraction=0.3)

    def digest(folder):
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("provenance"))
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]

    ingested, curated = digest(project.build(Ingest, "rows")), digest(project.build(Curate, "all"))
    assert (
        f"{Ingest.version} {ingested} {Curate.version} {curated}" == "3 b567ac79e0cca0dd 3 8ad07c5fbb0df462"
    )


def test_skipping_ordinary_words_loses_no_fact(monkeypatch):
    parts = [
        "no",
        "stage",
        "a",
        "b",
        "days",
        "5",
        "-",
        "...",
        "(",
        "the",
        "liver",
        "isn't",
        "cisplatin",
        "不",
        "é",
    ]
    generator = random.Random(0)
    texts = [
        "".join(part + generator.choice(["", " ", " ", "\n"]) for part in generator.choices(parts, k=12))
        for _ in range(2000)
    ]
    abridged = list(map(facts.facts, texts))
    monkeypatch.setattr(facts, "_abridged", str)
    assert abridged == list(map(facts.facts, texts))
    assert facts.facts("There is no ... sign of it for 5 days.") == "no sign 5 days"
