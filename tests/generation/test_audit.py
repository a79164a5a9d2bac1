"""What a teacher was shown, and what it wrote from that, is in the chain."""

import json
import re
import shutil
from contextlib import chdir
from unittest import mock

import pytest

from support import audited
from support.audited import FINAL, answer, command
from support.corpora import refusal
from support.project import ProjectFolder, staging_rows
from support.teacher import (
    add_generated_source,
    asked,
    case,
    completion,
    generated,
    set_generation,
    teaching,
)
from tiertune.audit.lineage import Lineage
from tiertune.audit.reproduction import reproduce
from tiertune.errors import UserError
from tiertune.jobs.data import Curate
from tiertune.jobs.journal import STORED_ONLY
from tiertune.jobs.training import Publish

MARKED = "quillwort"
HERS = {"prompt": f"Is the {MARKED} lesion growing?", "completion": "It grew by 4 mm"}
JOURNAL = "results/store/replies/synthetic.jsonl"


def sometimes_cut_off(body):
    return case(body) if body["seed"] % 3 else completion(case(body), "length")


def from_examples(project, teacher):
    project.write_rows([HERS, *staging_rows(7)])
    with project.config() as config:
        config["data"]["sources"]["cases"]["split"] = "train"
    prompt, examples = "{examples}\nA {sex} case of {cancer} cancer, as JSON", {"source": "cases"}
    add_generated_source(project, teacher, prompt=prompt, examples=examples, rows=24)


@pytest.fixture(scope="module")
def server():
    with teaching(sometimes_cut_off) as server:
        yield server


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_llama, server):
    """Its tier reads generated rows alone. Returns it, and the requests that showed her."""
    project = ProjectFolder.create(tmp_path_factory.mktemp("taught") / "project", tiny_llama, method="lora")
    project.set_tier(num_epochs=1, sources=["synthetic"])
    from_examples(project, server)
    with project.config() as config:
        config["evaluation"] = {"subgroups": ["sex"]}
    project.build(Publish)
    return project, [body for body in server.requests if MARKED in asked(body)]


@pytest.fixture
def own(taught, tmp_path):
    return audited.copy(taught[0], tmp_path / "project")


def files_with(project, *texts):
    files = (path for path in project.path.glob("*/**/*") if path.is_file())
    return [path for path in files if any(text.encode() in path.read_bytes() for text in texts)]


def written_from(requests):
    return [f"Case {body['seed']}:" for body in requests]


def forget(project, query):
    report = answer(project, "forget", query, "--yes")
    assert report["receipt"]
    return report


def test_trace_follows_an_example_to_the_rows_and_the_model_made_from_it(taught):
    project, hers = taught
    report = answer(project, "trace", MARKED)
    made = {
        re.search(r"Case \d+:", row["excerpt"])[0] for row in report["records"] if row["source"] != "cases"
    }
    assert made == set(written_from(body for body in hers if body["seed"] % 3)) and 0 < len(made) < 24
    [row] = (row for row in report["records"] if row["source"] == "cases")
    assert [(use["fate"], use["reason"]) for use in row["uses"]] == [
        ("trained", "through rows that were generated from it")
    ]
    ties = {one["path"]: one["tie"] for one in report["descendants"]}
    assert ties.items() >= {FINAL: "learnt", JOURNAL: "replies"}.items()
    assert ", generated from it" in command(project, "trace", MARKED)[1]


@pytest.mark.parametrize("by_id", [False, True])
def test_forget_purges_her_requests_their_replies_and_rows_and_keeps_the_others(taught, own, server, by_id):
    hers, (before, _) = taught[1], generated(own)
    [her_id] = (row["id"] for row in own.jsonl("results/data/train.jsonl") if MARKED in str(row))
    traces = [MARKED, her_id, *written_from(hers)]
    others = [row for row in before if her_id not in row["from"]]
    assert any(body["seed"] % 3 == 0 for body in hers) and len(files_with(own, *traces)) > 5

    report = forget(own, her_id if by_id else MARKED)
    assert files_with(own, *traces) == [] and not (own / FINAL).exists()
    assert any(server.url in place for place in report["not_reached"])

    sent = len(server.requests)
    own.build(Curate, "all")
    after, _ = generated(own)
    assert len(after) == 24 and all(row in after for row in others)
    assert len(server.requests) - sent == len(hers) and MARKED not in json.dumps(server.requests[sent:])
    assert files_with(own, MARKED, her_id) == [] and answer(own, "verify")["faults"] == []


def test_a_forget_that_was_cut_off_still_purges_the_journal(own):
    with mock.patch("tiertune.audit.erasure.scrub", side_effect=KeyboardInterrupt):
        command(own, "forget", MARKED, "--yes")
    assert own / JOURNAL in files_with(own, MARKED)
    assert command(own, "forget", "something else", "--yes")[0] == 0 and files_with(own, MARKED) == []


def test_a_model_that_outlives_its_corpus_is_still_traced_through_its_generated_rows(own):
    own.write_rows([{"prompt": "Whose is the bindweed?", "completion": "Another's"}], "notes.jsonl")
    with own.config() as config:
        config["data"]["sources"]["notes"] = {"path": "notes.jsonl", "split": "test"}
    own.build(Publish)
    for stage in ("generate", "replies"):
        shutil.rmtree(own / "results/store" / stage)
    forget(own, "bindweed")
    assert FINAL in [one["path"] for one in answer(own, "forget", MARKED)["deletions"]]


def test_a_generated_row_is_forgotten_with_its_reply_and_is_not_written_again(project, teacher):
    add_generated_source(project, teacher)
    project.build(Curate, "all")
    row = generated(project)[0][3]
    text = row["content"]["messages"][0]["content"]
    [again] = (case(body) for body in teacher.requests if text in case(body))
    assert len(forget(project, row["id"])["rows"]) == 1 and files_with(project, text) == []

    teacher.answer = lambda body: again if len(teacher.requests) == 13 else case(body)
    rows, summary = generated(project)
    assert (len(rows), len(teacher.requests), summary["refusals"]) == (12, 14, {"forgotten": 2})
    assert files_with(project, text) == [] and answer(project, "verify")["faults"] == []


def test_a_real_row_that_the_teacher_copied_stays_when_the_example_beside_it_goes(project, teacher):
    copied = staging_rows(7)[0]
    teacher.answer = lambda body: json.dumps(copied) if MARKED in asked(body) else case(body)
    from_examples(project, teacher)
    project.build(Curate, "all")
    [her_id] = (row["id"] for row in project.jsonl("results/data/train.jsonl") if MARKED in str(row))
    forget(project, MARKED)
    assert files_with(project, MARKED, her_id) == []
    project.build(Curate, "all")
    assert project.json("results/data/summary.json")["sources"]["cases"]["train"] == 7


@pytest.mark.parametrize("source", [{"group_by": "patient"}, {"ignore_columns": ["patient"]}])
def test_a_patient_in_a_file_of_prompts_goes_from_a_run_that_never_ended(project, teacher, capsys, source):
    """Her number is in no request, and the judge has seen her too."""

    def write(**more):
        rows = [{"patient": f"PX{n}00", "question": f"Is node {n} large?"} for n in range(4)]
        rows.append({"patient": "PX90417", "question": HERS["prompt"]})
        project.write_rows([row | more for row in rows], "new.jsonl")

    teacher.answer = lambda body: '{"pass": false}' if "Rubric" in asked(body) else "Rather"
    write()
    settings = {"variables": "new.jsonl", "prompt": "{question}", "judge": {"rubric": "Right"}, "attempts": 1}
    add_generated_source(project, teacher, source=source, **settings)
    assert "No reply passed" in refusal(capsys, generated, project)
    with (project / JOURNAL).open("a") as journal:
        journal.write(f'{{"id":"0123456789abcdef","request":"{MARKED}')
    write(exported="today")

    forget(project, "PX90417")
    assert files_with(project, MARKED) == [] and len((project / JOURNAL).read_text().splitlines()) == 8
    teacher.answer = lambda body: '{"pass": true}'
    set_generation(project, attempts=2)
    assert len(generated(project)[0]) == 4 and files_with(project, MARKED) == []


def test_reproduce_needs_no_server(own, server, tmp_path, capsys):
    def workflow(target, folder, overrides):
        ProjectFolder(folder).build(Publish)

    sent = len(server.requests)
    (own / JOURNAL).unlink()
    with chdir(own.path):
        report = reproduce(Lineage.find(own / FINAL), tmp_path / "again", workflow)
        assert report["ok"] and "generate.synthetic/generated.jsonl" in report["identical"]

        shutil.rmtree(own / "results/store/generate")
        with pytest.raises(UserError, match="the teacher's replies behind this model are not known"):
            reproduce(Lineage.find(own / FINAL), tmp_path / "lost", workflow)
    with mock.patch.dict("os.environ", {STORED_ONLY: "1"}):
        assert "A reply is missing" in refusal(capsys, generated, own)
    assert len(server.requests) == sent
