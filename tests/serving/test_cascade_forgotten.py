"""The cascade is in the line of descent."""

from support.audited import answer
from tiertune.jobs.cascade import Certify


def test_a_held_out_row_takes_the_cascade_with_it_and_no_model(cascade):
    before = cascade.json("results/cascade/cascade.json")
    row = cascade.jsonl("results/data/eval.jsonl")[0]["id"]
    deleted = {one["path"] for one in answer(cascade, "forget", row, "--yes")["deletions"]}
    assert {"results/cascade/cascade.json", "results/cascade/report.html"} <= deleted
    assert not [path for path in deleted if path.endswith("/final")]
    cascade.build(Certify, "all")
    assert cascade.json("results/cascade/cascade.json")["held_out"] != before["held_out"]
    assert answer(cascade, "verify")["faults"] == []
