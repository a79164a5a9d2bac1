"""The guides that need no GPU, one after the other."""

import json

import pytest

from support.audited import builds
from support.guides import Reader
from support.project import CHECKOUT

pytestmark = pytest.mark.system

HER_NOTE = b"The upper lobe of the left lung holds squamous cell carcinoma measuring 64 mm."


def test_the_guides_work_as_they_are_written(tmp_path, tiny_llama):
    checkout, project = tmp_path / "checkout", tmp_path / "notes"
    checkout.mkdir()
    (checkout / "recipes").symlink_to(CHECKOUT / "recipes")
    # A tiny random model answers nothing right, so the gates ask for nothing.
    swaps = {"HuggingFaceTB/SmolLM2-135M-Instruct": str(tiny_llama), r"at_least: [\d.]+": "at_least: 0"}
    reader = Reader(checkout, swaps)

    def holding(text):
        return [path for path in project.rglob("*") if path.is_file() and text in path.read_bytes()]

    printed = reader.follow("own-data")
    assert len(printed["snakemake --cores 1 results/tier1/final"].splitlines()) <= 40
    assert len((project / "answers.jsonl").read_text().splitlines()) == 200

    printed = reader.follow("next-week")
    assert "train.tier1" in printed["tiertune status"]
    assert printed["tiertune eval"].count(" production, ") == 1
    assert len([line for line in printed["tiertune runs"].splitlines() if " tier1 " in line]) == 2

    trained = builds(project, "train")
    reader.follow("shipping")
    assert builds(project, "train") == trained
    report = json.loads((project / "results/tier1/eval/report.json").read_text())
    assert report["decision"] == "ship" and "other_hospital" in report["tests"]
    assert report["in_production"]["rows_known"], "`store --free` must keep what that comparison needs"
    assert len(holding(HER_NOTE)) > 1

    printed = reader.follow("consent")
    assert "results/tier1/model.gguf" in printed["tiertune trace P0007"]
    assert holding(HER_NOTE) == holding(b"P0007") == []
    assert (project / "results/tier1/model.gguf").is_file()
