"""Test rows are never trained on and choose nothing. Subgroup columns go along with the held-out rows."""

import pytest

from support.corpora import build, distinct_rows, prose, qa, refusal, table
from tiertune.config.data import Source

SOURCES = {"ours": {"path": "ours.jsonl"}, "theirs": {"path": "theirs.jsonl", "split": "test"}}


def form(number):
    return qa(f"{prose('standing instructions', 80)} {prose(number, 3)}", prose(f"answer {number}", 8))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (distinct_rows(60), distinct_rows(20, start=100)),
        # Thirty rows are a form among 30, and would be one chain of twins among 400.
        ([form(number) for number in range(30)], distinct_rows(370, start=100)),
    ],
)
def test_a_test_source_without_twins_leaves_train_and_eval_as_they_were(corpora, ours, theirs):
    alone = corpora.build({"ours.jsonl": ours})
    both = corpora.build({"ours.jsonl": ours, "theirs.jsonl": theirs}, SOURCES)
    assert (both.rows("train"), both.rows("eval")) == (alone.rows("train"), alone.rows("eval"))
    assert {row["source"] for row in both.rows("test")} == {"theirs"}
    assert (both.summary["test"], alone.summary["test"], alone.rows("test")) == (len(theirs), 0, [])


@pytest.mark.parametrize("split", ["auto", "train", "eval"])
def test_twins_and_groups_of_test_rows_are_on_no_other_side(corpora, split):
    ours = [row | {"patient": f"P{at}"} for at, row in enumerate(distinct_rows(10))]
    theirs = [ours[0] | {"patient": "Q0"}, qa(ours[1]["question"], "Other", patient="Q1")]
    theirs += [qa(prose(50), "Yes", patient="P2"), qa(prose(51), "No", patient="P2"), theirs[0]]
    sources = {name: source | {"group_by": "patient"} for name, source in SOURCES.items()}
    sources["ours"]["split"] = split
    built = corpora.build({"ours.jsonl": ours, "theirs.jsonl": theirs}, sources)
    assert built.rejections == [*((line, "overlaps a test set") for line in (1, 2, 3)), (5, "duplicate")]
    summary = built.summary
    assert (summary["read"], summary["train"] + summary["eval"], summary["test"]) == (15, 7, 4)
    assert "ours: 3 of its rows are left out, since a test row" in built.warnings
    groups = {row["line"]: row["group"] for row in built.rows("origins") if row["split"] == "test"}
    assert groups[3] == groups[4] and len(set(groups.values())) == 3


def test_a_test_source_cannot_be_weighted():
    with pytest.raises(ValueError, match="Remove `eval_ids` and `weight`"):
        Source(path="a.csv", split="test", weight=1)


def with_subgroups(corpora, columns, **data):
    rows = [row | {"Sex": " F ", "site": ""} for row in distinct_rows(30)]
    theirs = distinct_rows(2, start=50, site="Call 555-201-3344")
    sources = SOURCES | {"ours": {"path": "ours.csv"}}
    project = corpora.project({"ours.csv": table(rows), "theirs.jsonl": theirs}, sources, **data)
    with project.config() as config:
        config["evaluation"] = {"subgroups": columns}
    return project


def test_subgroup_columns_reach_the_held_out_rows_and_change_no_row(corpora):
    plain, built = (
        build(with_subgroups(corpora, columns, identifiers="redact")) for columns in ([], ["sex", "site"])
    )
    assert all(built.rows(name) == plain.rows(name) for name in ("train", "eval", "test"))
    expected = {row["id"]: {"sex": "F"} for row in built.rows("eval")}
    expected |= {row["id"]: {"site": "Call [PHONE]"} for row in built.rows("test")}
    assert {row["id"]: row["values"] for row in built.rows("subgroups")} == expected and len(expected) > 2
    assert "unused columns" in plain.warnings and "unused columns" not in built.warnings


def test_a_subgroup_that_no_source_has_is_refused(corpora, capsys):
    assert "in the column 'gender'" in refusal(capsys, build, with_subgroups(corpora, ["sex", "gender"]))
