"""Reports, cards and the bundle call generated rows synthetic, and name the teacher."""

import json
import re
from collections import Counter

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support import bundles
from support.audited import FINAL, command
from support.project import ProjectFolder
from support.teacher import add_generated_source, asked, case, teaching
from tiertune.data.synthetic import repetition
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Merge
from tiertune.jobs.training import Publish

WROTE = "The rows of written are synthetic: `lab/teacher` wrote them."
CHECK = """
def sound(row, variables):
    return "<b>Zzyzx</b> has a fever" if row["conclusion"].startswith("fever") else None
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_llama):
    project = ProjectFolder.create(
        tmp_path_factory.mktemp("disclosed"), tiny_llama, max_steps=1, method="lora"
    )
    (project / "checks.py").write_text(CHECK)
    project.write_rows([{"topic": f"topic {number}"} for number in range(4)], "topics.jsonl")
    with project.config() as config:
        config["evaluation"] = {"max_generated_rows": 0}
    with teaching() as server:
        add_generated_source(project, server, "written", rows=40, check="checks.py:sound")
        add_generated_source(
            project, server, "topics", {"split": "train"}, variables="topics.jsonl", prompt="JSON on {topic}"
        )
        project.build(Evaluate)
    project.build(Merge)
    assert command(project, "bundle", FINAL, "out.zip")[0] == 0
    return project


def test_the_data_report_gives_the_refusals_as_text(built):
    summary, page = built.json("results/data/summary.json"), (built / "results/data/report.html").read_text()
    made = summary["sources"]["written"]["synthetic"]
    assert made["refusals"] == {"<b>Zzyzx</b> has a fever": made["replies"] - 40}
    assert "&lt;b&gt;Zzyzx&lt;/b&gt; has a fever" in page
    assert "synthetic, by lab/teacher" in page and "served-name" in page
    assert page.count("No check or judge looked") == 1
    assert "synthetic" not in summary["sources"]["cases"]


def test_coverage_counts_what_curation_left_and_a_lost_value_is_warned_of(project, teacher):
    copied = json.dumps({"prompt": "What is the stage of case 1?", "completion": "Stage: II"})
    teacher.answer = lambda body: copied if "lung" in asked(body) else case(body)
    add_generated_source(project, teacher, rows=30)
    with project.config() as config:
        config["data"]["sources"]["cases"]["split"] = "test"
    project.build(Curate, "all")
    summary = project.json("results/data/summary.json")
    asked_for = Counter(re.search(r"of (\w+) cancer", asked(body))[1] for body in teacher.requests)
    assert summary["sources"]["synthetic"]["synthetic"]["coverage"]["cancer"] == {
        cancer: {"written": rows, "kept": 0 if cancer == "lung" else rows}
        for cancer, rows in asked_for.items()
    }
    assert "synthetic: no row in the corpus has `cancer` 'lung'." in summary["warnings"]


def test_repetition_is_that_of_a_count_by_hand():
    texts = ["a b c d e f", "A b c d e g h", "q r s t u", "q r s t u", "alone"]
    shares = (1 / 2, 1 / 3, 1, 1, 0)
    assert repetition(texts) == {
        "rows": 5,
        "distinct": 4,
        "same_opening": 2,
        "repeated_phrases": pytest.approx(sum(shares) / 5, abs=1e-4),
    }


def test_the_cards_name_the_teacher_and_what_the_server_called_it(built):
    final, merged = ((built / f"results/tier1/{name}/README.md").read_text() for name in ("final", "merged"))
    assert WROTE in final and WROTE in merged
    assert "| written (synthetic) |" in final and "| cases |" in final
    assert "answered as `served-name`. Each passed the check `checks.py:sound`." in final


def test_a_model_without_generated_rows_says_nothing_of_them(project):
    project.set_tier(max_steps=1)
    final = project.build(Publish)
    assert "synthetic" not in (final / "README.md").read_text()
    assert list(json.loads((final / "training_metadata.json").read_text())["terms"]) == [
        *("base", "datasets", "licences")
    ]


def test_the_eval_report_says_how_many_of_its_rows_the_teacher_wrote(built):
    sources = Counter(row["source"] for row in built.jsonl("results/tier1/eval/predictions.jsonl"))
    notes = built.json("results/tier1/eval/report.json")["notes"]
    (note,) = (note for note in notes if note.startswith("The rows of written are synthetic: lab/teacher"))
    assert f"They are {sources['written']} of the {sources.total()} held-out rows" in note
    assert "The rows of topics are synthetic: lab/teacher wrote them." in notes
    assert note in (built / "results/tier1/eval/report.html").read_text()


def test_the_bundle_names_the_teacher_and_holds_no_reply_or_reason(built):
    files = {name: content.decode() for name, content in bundles.read(built / "out.zip").items()}
    assert WROTE in files["README.md"] and "The eval rows of written are synthetic" in files["README.md"]
    assert "The eval rows of topics" not in files["README.md"]
    assert "provenance/generate.topics.json" in files
    assert not [name for name, text in files.items() if re.search("Zzyzx|biopsy|topic 1", text)]
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["ml-bom.cdx.json"]) is None
    teachers = {
        part["name"]: fact["value"]
        for part in json.loads(files["ml-bom.cdx.json"])["components"]
        for fact in part.get("properties", ())
        if fact["name"] == "tiertune:teacher"
    }
    assert teachers == {"written": "lab/teacher", "topics": "lab/teacher"}
    assert command(built, "verify", "out.zip")[0] == 0
