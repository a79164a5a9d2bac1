"""The extraction recipe: JSON fields, a test source, subgroups, and a gate on that source."""

import csv
import json
import re
import runpy
from collections import Counter

import pytest

from support.project import CHECKOUT, ProjectFolder
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Merge
from tiertune.workflow.scaffold import write_project

NOTES = CHECKOUT / "recipes/extraction"
FILES = ("notes.csv", "other_hospital.csv")
MERGED, REPORT = "results/tier1/merged", "results/tier1/eval/report.json"
STOPPED = "gates and is not exported: all_fields on other_hospital must be at least 0.9"
SHORT = {"ADC": "adenocarcinoma", "SCC": "squamous cell carcinoma", "SCLC": "small cell carcinoma"}


def rows(name):
    with (NOTES / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def recipe(tmp_path):
    write_project(tmp_path, "extraction")
    return ProjectFolder(tmp_path)


def test_the_notes_are_what_their_generator_writes_and_state_their_fields(tmp_path):
    runpy.run_path(str(NOTES / "generate.py"))["write_notes"](tmp_path)
    for name in FILES:
        assert (tmp_path / name).read_bytes() == (NOTES / name).read_bytes()
        for row in rows(name):
            note = re.sub("|".join(SHORT), lambda short: SHORT[short[0]], row["note"])
            tumour = re.sub(r"(?i)margin (clear by )?\d+ mm|\d+ mm from the margin", "", note)
            [(size, unit)] = re.findall(r"([\d.]+) (mm|cm)", tumour)
            assert round(float(size) * {"mm": 1, "cm": 10}[unit]) == int(row["size_mm"])
            assert row["side"] in note and row["histology"] in note


def test_the_gate_on_the_test_source_alone_stops_the_export(recipe, tiny_llama):
    """A tiny model learns no field, so it is spared the gates on the eval rows."""
    recipe.set_tier(model=str(tiny_llama), threads=1, max_steps=2)
    with recipe.config() as config:
        config["evaluation"]["max_new_tokens"] = 4
        for gate in config["evaluation"]["gates"][:-1]:
            gate["at_least"] = 0
    recipe.build(Evaluate)
    refused = recipe.snakemake(MERGED, check=False)
    assert refused.returncode and f"failed 1 of 3 {STOPPED}" in refused.stdout
    assert not (recipe / MERGED).exists()

    report = recipe.json(REPORT)
    tested = report["tests"]["other_hospital"]
    assert (report["decision"], report["verdict_metric"]) == ("hold", "all_fields")
    assert (report["verdict"], report["differences"]["loss"]["verdict"]) == ("no difference", "better")
    assert {"valid_json", "field.side", "field.size_mm", "field.histology"} <= tested["tuned"].keys()
    for column in ("sex", "age"):
        counted = {value: part["correct"]["rows"] for value, part in tested["subgroups"][column].items()}
        assert counted == Counter(row[column] for row in rows("other_hospital.csv"))

    with recipe.config() as config:
        config["evaluation"]["gates"].pop()
    recipe.build(Merge)
    assert (recipe / MERGED / "config.json").exists()


@pytest.mark.full
def test_the_real_model_passes_on_its_own_hospital_and_fails_on_the_other(recipe):
    refused = recipe.snakemake(MERGED, check=False)
    assert refused.returncode and f"failed 1 of 3 {STOPPED}" in refused.stdout
    assert not (recipe / MERGED).exists()

    answers = {
        row["prompt"]: json.loads(row["tuned"]["answer"])
        for row in recipe.jsonl("results/tier1/eval/predictions.jsonl")
    }
    tested = recipe.json(REPORT)["tests"]["other_hospital"]["tuned"]
    for field in ("side", "size_mm", "histology"):
        right = [str(answers[row["note"]][field]) == row[field] for row in rows("other_hospital.csv")]
        assert tested[f"field.{field}"] == pytest.approx(sum(right) / len(right))
