"""A patient who withdraws is in nothing that tiertune wrote, and stays out."""

import csv
import shutil
from pathlib import Path
from unittest import mock

import pytest

from support import audited
from support.audited import FINAL, answer, builds, command, flip_byte
from support.corpora import refusal
from support.project import QUICK_TIER, ProjectFolder
from tiertune.chain.locks import lock
from tiertune.chain.project import RUN_LOCK
from tiertune.errors import UserError
from tiertune.files import files_under, remove
from tiertune.jobs.data import Curate
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.export import Convert
from tiertune.jobs.training import Publish, Train

PATIENT, MARKED = "PX90417", "quillwort"
WEIGHTS = "adapter_model.safetensors"
TIERS = ("tier1", "child", "apart")
COLUMNS = ("patient_id", "question", "answer", "remark")
HER_VISITS = [
    (PATIENT, f"Is the {MARKED} lesion of {PATIENT} growing?", "It grew by 4 mm", "seen on Monday"),
    (PATIENT, f"Did the {MARKED} lesion answer to the first line?", "Partly", ""),
    (PATIENT, f"What is next for the {MARKED} lesion?", "", "the answer is missing"),
]
HER_COPY = {"prompt": HER_VISITS[1][1], "completion": HER_VISITS[1][2]}
HER_TEST = (PATIENT, f"Where has her {MARKED} tumour spread since spring?", "To the liver", "")


def visits(count, about="stage"):
    return [(f"PX{n // 2}", f"What is the {about} at visit {n}?", f"It is {n % 4}", "") for n in range(count)]


def write_sources(project, count, *, hers):
    tables = {
        "visits.csv": [*visits(count)[:3], *HER_VISITS * hers, *visits(count)[3:]],
        "held.csv": [("PY1", "Which node was sampled?", "The hilar one", "")],
        "test.csv": [("PZ1", "Which dose was given?", "Sixty gray", ""), *[HER_TEST] * hers],
    }
    for name, rows in tables.items():
        with (project / name).open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *rows])
    for name, copies in (("notes", [HER_COPY] * hers), ("general", [])):
        rows = [{"prompt": f"Which organ is in {name} {n}?", "completion": "The lung"} for n in range(6)]
        project.write_rows([*copies, *rows], f"{name}.jsonl")


def create(path, model, count, *, hers):
    """`child` goes on from tier1. `apart` shares no training row with either."""
    project = ProjectFolder(path)
    shutil.copytree(model, project / "model")
    write_sources(project, count, hers=hers)
    table = {"prompt": "{question}", "response": "{answer}", "group_by": "patient_id"}
    sources = {
        "visits": table | {"path": "visits.csv", "split": "train"},
        "held": table | {"path": "held.csv", "split": "eval"},
        "test": table | {"path": "test.csv", "split": "test"},
        **{name: {"path": f"{name}.jsonl", "split": "train"} for name in ("notes", "general")},
    }
    quick = QUICK_TIER | {"model": "model", "method": "lora", "num_epochs": 1}
    project.write_config(
        {
            "data": {"sources": sources, "max_rejected_fraction": 0.5},
            "tiers": {
                "tier1": quick | {"sources": ["visits", "notes", "held"]},
                "child": {"start_from": "tier1", "threads": 1, "num_epochs": 1}
                | {"sources": ["general", "held"]},
                "apart": quick | {"sources": ["general", "held"]},
            },
            "evaluation": {"max_new_tokens": 3},
        }
    )
    return project


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, tiny_llama):
    """Two weeks of tiers, reports and exports."""
    project = create(tmp_path_factory.mktemp("clinic") / "project", tiny_llama, 8, hers=True)
    project.snakemake("results/data/train.jsonl")  # For its own files, which `forget` must reach too.
    for count in (8, 10):
        write_sources(project, count, hers=True)
        project.build(Compare, "all")
        project.build(Convert, "child")
    return project


@pytest.fixture
def own(clinic, tmp_path):
    return audited.copy(clinic, tmp_path / "project")


def files_with(project, *texts):
    folders = ("results", ".snakemake", "forgotten")
    files = (path for folder in folders for path in (project / folder).rglob("*") if path.is_file())
    needles = [text.lower().encode() for text in texts]
    return sorted(
        path.relative_to(project.path).as_posix()
        for path in files
        if any(needle in path.read_bytes().lower() or needle in bytes(path).lower() for needle in needles)
    )


def traces_of(project, query=PATIENT):
    """Her text, her number, and the ids of her rows, which also mark their tokens."""
    return [MARKED, PATIENT, *{row["id"] for row in answer(project, "trace", query)["records"] if row["id"]}]


def forget(project, query=PATIENT):
    status, output = command(project, "forget", query, "--yes")
    assert status == 0, output
    return output


def contents(project):
    return {name: path.read_bytes() for name, path in files_under(project / "results").items()}


def corpus(project):
    project.build(Curate, "all")
    return "".join((project / f"results/data/{side}.jsonl").read_text() for side in ("train", "eval", "test"))


def test_a_forgotten_patient_is_in_no_byte_and_the_next_weights_never_had_her(own, tiny_llama, tmp_path):
    traces, apart = traces_of(own), (own / "results/apart/final" / WEIGHTS).read_bytes()
    learnt = {tier: (own / f"results/{tier}/final" / WEIGHTS).read_bytes() for tier in TIERS[:2]}
    assert len(files_with(own, *traces)) > 20

    forget(own)
    assert files_with(own, *traces) == []
    weights = [path for path in (own / "results").rglob("*") if path.suffix in (".safetensors", ".gguf")]
    assert {path.read_bytes() for path in weights} == {apart}

    trained = builds(own, "train")
    own.snakemake("results/data/train.jsonl")
    own.build(Compare, "all")
    own.build(Convert, "child")
    assert files_with(own, *traces) == [] and trained.items() < builds(own, "train").items()
    assert len(builds(own, "train")) == 3
    assert answer(own, "verify")["faults"] == []

    never = create(tmp_path / "never", tiny_llama, 10, hers=False)
    never.build(Publish, "child")
    for tier, before in learnt.items():
        path = f"results/{tier}/final/{WEIGHTS}"
        assert (own / path).read_bytes() == (never / path).read_bytes() != before

    [receipt] = (own / "forgotten").glob("*.receipt.json")
    recorded = own.json(f"{FINAL}/provenance/curate.all.json")["predicate"]["buildDefinition"]
    name = receipt.name.removesuffix(".receipt.json")
    assert recorded["externalParameters"]["settings"]["forgotten"] == [name]
    assert own.json("results/data/summary.json")["forgotten"] == {"rows": 5, "receipts": [name]}


def test_trace_finds_a_group_its_copies_and_all_that_descends(clinic):
    report = answer(clinic, "trace", PATIENT.lower())
    current = {(row["file"], row["line"], row["status"]) for row in report["records"] if row["current"]}
    assert {place[:2] for place in current} == {
        *(("visits.csv", line) for line in (5, 6, 7)),
        ("notes.jsonl", 1),
        ("test.csv", 3),
    }
    assert {one["path"]: one["tie"] for one in report["descendants"] if one["published"]}.items() >= {
        FINAL: "learnt",
        "results/child/final": "learnt",
        "results/child/merged": "learnt",
        "results/child/model.gguf": "learnt",
        "results/apart/eval": "holds",
        "results/report.html": "measured",
    }.items()
    stored = [one for one in report["descendants"] if one["stage"] == "train"]
    assert [one["tie"] for one in stored] == ["learnt"] * 4


def test_without_yes_it_lists_what_would_go_and_changes_nothing(own):
    before = contents(own)
    status, output = command(own, "forget", PATIENT)
    assert status == 0 and "results/child/model.gguf  learnt from it" in output and "Add --yes" in output
    assert "results/apart/final" not in output
    assert contents(own) == before and not (own / "forgotten").exists()


@pytest.mark.parametrize("query", ["PX9041", "no such text", "4"])
def test_a_query_that_names_no_row_whole_deletes_nothing_and_fails(own, query):
    before = contents(own)
    status, output = command(own, "forget", query, "--yes")
    assert status == 1 and "not searched" in output and contents(own) == before


def test_a_forgotten_id_is_not_traced_to_patients_whose_ids_begin_with_it(project):
    project.write_rows([{"prompt": f"Case {n}?", "completion": "II", "who": f"PX{n}"} for n in range(1, 20)])
    with project.config() as config:
        config["data"]["sources"]["cases"]["group_by"] = "who"
    corpus(project)
    forget(project, "PX1")
    project.write_rows(project.jsonl("cases.jsonl")[1:])
    corpus(project)
    traced = answer(project, "trace", "PX1")
    assert traced["forgotten"] and traced["records"] == traced["raw_rows"] == traced["descendants"] == []


def test_one_row_goes_without_the_rest_of_its_group(own):
    output = forget(own, "lesion of px90417 growing")
    assert "2 other rows stay, which share a group" in output
    kept = corpus(own)
    assert "growing" not in kept and "first line" in kept


def test_the_listing_says_when_only_an_unused_column_has_the_text(clinic):
    output = command(clinic, "forget", "seen on monday")[1]
    assert "has it only in an unused column" in output and HER_VISITS[0][1] in output


def test_her_rows_stay_out_under_another_template_file_and_spelling_and_so_do_new_ones(own):
    forget(own)
    moved = [dict(zip(("who", "q", "a", "r"), row, strict=True)) for row in (*HER_VISITS[:2], *visits(4))]
    moved.append({"who": f" {PATIENT.lower()}", "q": f"Is the {MARKED} back?", "a": "No", "r": ""})
    own.write_rows(moved, "export.jsonl")
    with own.config() as config:
        template = {"prompt": "Question: {q}", "response": "{a}."}
        config["data"]["sources"]["visits"] = {"path": "export.jsonl", "split": "train"} | template
    assert "visit 3" in corpus(own) and files_with(own, MARKED, PATIENT) == []
    assert "kept out by the receipt" in command(own, "trace", PATIENT)[1]


def test_rows_that_have_left_the_sources_are_still_reached(own):
    traces = traces_of(own)
    write_sources(own, 10, hers=False)
    own.build(Publish)
    forget(own)
    assert files_with(own, *traces) == [] and (own / FINAL).is_dir()
    assert not (own / "results/child/model.gguf").exists()


def test_a_model_that_outlives_its_corpus_is_reached_by_the_next_forget(own):
    forget(own)
    (own / "general.jsonl").write_text('{"prompt": "Which side?", "completion": "Left"}\n')
    forget(own, "organ is in general 3")
    assert not (own / "results/apart/final").exists() and not builds(own, "train")
    assert files_with(own, "organ is in general 3") == []


@pytest.mark.parametrize("deletions", [0, 1, 9])
def test_a_forget_that_was_cut_off_stops_every_run_until_it_is_finished(own, deletions):
    traces, allowed = traces_of(own), iter(range(deletions))

    def cut_off(path):
        if next(allowed, None) is None:
            raise SystemExit(137)
        remove(path)

    with mock.patch("tiertune.audit.erasure.remove", cut_off):
        assert command(own, "forget", PATIENT, "--yes")[0] == 137
    with pytest.raises(UserError, match="was cut off"):
        own.build(Publish)
    assert command(own, "trace", PATIENT)[0] == 1
    assert "Finished the `forget` that was cut off" in forget(own)
    assert files_with(own, *traces) == [] and len(list((own / "forgotten").glob("*.receipt.json"))) == 1


@pytest.mark.parametrize("held", [RUN_LOCK, Path("results/store/train/0123456789abcdef0123.lock")])
def test_it_is_refused_while_a_run_or_a_job_is_at_work(own, held):
    with lock(own / held, wait=False):
        before = contents(own)
        status, output = command(own, "forget", PATIENT, "--yes")
    assert status == 1 and "is at work" in output and contents(own) == before


def test_checkpoints_go_if_their_run_has_her_rows_and_not_otherwise(own):
    for tier in ("tier1", "apart"):
        own.set_tier(tier, learning_rate=0.02, save_steps=1, num_epochs=2)
        killed = mock.patch("tiertune.chain.runner.describe_hardware", side_effect=SystemExit)
        with killed, pytest.raises(SystemExit):
            own.build(Train, tier)
    unfinished = set((own / "results/store/train").glob("*.work"))
    assert len(unfinished) == 2
    forget(own)
    [kept] = filter(Path.exists, unfinished)
    assert own.build(Train, "apart") == kept.with_suffix("")


def test_the_receipt_is_signed_and_says_what_was_not_reached(own):
    private, public = audited.write_keys(own.path.parent)
    shutil.copytree(own / FINAL, own / "last-week")
    own.set_tier("next", start_from="last-week", sources=["general"], threads=1, num_epochs=1)
    own.build(Publish, "next")
    (own / "results/mine.txt").write_text(f"Ask about {PATIENT}.")
    with own.config() as config:
        config["signing_key"] = str(private)

    receipt = own / answer(own, "forget", PATIENT, "--yes")["receipt"]
    said = own.json(receipt)["predicate"]
    assert {FINAL, "results/next/final"} <= {one["path"] for one in said["deleted"]}
    for place in ("visits.csv (source visits), line 5, 6, 7", "the model in last-week", "results/mine.txt"):
        assert any(place in line for line in said["not_reached"]), said["not_reached"]
    with pytest.raises(UserError, match="starts from last-week, which learnt from rows that were forgotten"):
        own.build(Publish, "next")

    assert command(own, "verify", receipt, "--public-key", public)[0] == 0
    receipt.write_text(receipt.read_text().replace('"rows": 5', '"rows": 6'))
    assert command(own, "verify", receipt, "--public-key", public)[0] == 1


def test_a_model_made_without_her_is_reproduced(own, rebuilding_here):
    forget(own)
    own.build(Publish)
    forget(own, "organ is in general 3")
    assert answer(own, "verify", FINAL)["faults"]
    own.build(Publish)
    status, output = command(own, "reproduce", FINAL)
    assert status == 0, output


def test_damaged_marks_stop_the_build(own, capsys):
    forget(own)
    flip_byte(next((own / "forgotten").glob("*.marks.json")), 0)
    assert "is damaged, so forgotten rows could come back" in refusal(capsys, corpus, own)
    assert not (own / "results/data/train.jsonl").exists()
