"""A source's image files are in the chain: reruns, `verify`, `trace` and `forget` all reach them."""

import contextlib

import pytest

from support.audited import answer, command, flip_byte
from support.corpora import Corpora, build, parquet, qa
from support.pictures import data_uri, png
from tiertune.chain.plan import Plan
from tiertune.jobs.data import Curate, Ingest

NAMES = ("quillwort", "shared", "other")
ROWS = [
    qa("Is it growing?", "Yes", image="scans/quillwort.png", patient="PX90417"),
    qa("Is it calcified?", "No", image="scans/shared.png", patient="PX90417"),
    qa("Which organ is this?", "The lung", image="scans/shared.png", patient="PX1"),
    qa("Is it growing?", "Yes", image="scans/other.png", patient="PX2"),
    qa("Is it new?", "No", image="scans/late.png", patient="PX3"),
]


@pytest.fixture
def scans(tmp_path):
    files = {f"scans/{name}.png": png(seed) for seed, name in enumerate(NAMES)} | {"rows.jsonl": ROWS}
    project = Corpora(tmp_path).project(files, {"rows": {"path": "rows.jsonl", "group_by": "patient"}})
    build(project)
    return project


def due(project, stage=Ingest, name="rows"):
    job = project.job(stage, name)
    with contextlib.chdir(project.path):
        return Plan().reason(job)


def stored_images(project):
    return {path.name for path in (project / "results").rglob("*.png")}


def test_an_image_that_changes_goes_or_arrives_makes_its_source_due(scans):
    first = scans.build(Ingest, "rows")
    (scans / "scans/unnamed.png").write_bytes(png(9))
    assert due(scans, Curate, "all") is None
    for name, content, change in (("other", png(7), "changed"), ("late", png(8), "is new")):
        (scans / f"scans/{name}.png").write_bytes(content)
        assert due(scans) == f"the image scans/{name}.png {change}"
        kept = build(scans).kept
    assert len(kept) == 5
    (scans / "scans/late.png").unlink()
    assert due(scans) == "the image scans/late.png is gone"
    (scans / "scans/other.png").write_bytes(png(2))
    assert scans.build(Ingest, "rows") == first
    assert not list((scans / "results").rglob("*.work"))


def test_verify_names_a_changed_or_missing_image_and_a_rerun_mends_a_stored_one(scans):
    assert answer(scans, "verify", "results")["ok"]
    (scans / "scans/other.png").write_bytes(png(7))
    (scans / "scans/shared.png").unlink()
    faults = answer(scans, "verify", "results")["faults"]
    assert {fault["path"] for fault in faults} == {"scans/other.png", "scans/shared.png"}

    build(scans)
    flip_byte(published := next((scans / "results/data/images").iterdir()))
    assert f"results/data/images/{published.name}" in command(scans, "verify", "results")[1]
    build(scans)
    assert answer(scans, "verify", "results")["ok"]


def test_records_that_travel_with_a_model_name_no_image_file(scans):
    statements = list((scans / "results").rglob("provenance.json"))
    assert len(statements) == 2
    assert not any("quillwort" in path.read_text() for path in statements)


def test_trace_finds_rows_by_an_images_digest_or_by_its_file_even_once_that_is_gone(scans):
    [name] = build(scans).kept[1]["images"]
    (scans / "scans/shared.png").unlink()
    for query in (name, "shared.png"):
        assert sorted(row["line"] for row in answer(scans, "trace", query)["records"]) == [2, 3]


@pytest.mark.parametrize("has_receipt", [True, False])
def test_forget_removes_an_image_unless_another_row_shows_it(scans, has_receipt):
    hers, shared, _, other = (row["images"][0] for row in build(scans).kept)
    if not has_receipt:
        (scans / "results/store/receipts/curate.all.json").unlink()
    report = answer(scans, "forget", "PX90417", "--yes")
    assert "results/data/images" in [deletion["path"] for deletion in report["deletions"]]
    assert "the image in scans/quillwort.png" in report["not_reached"]
    assert any("1 other rows show too" in line for line in report["not_reached"])
    assert hers not in stored_images(scans)

    assert [row["images"] for row in build(scans).kept] == [[shared], [other]]
    assert stored_images(scans) == {shared, other}
    files = (path for path in (scans / "results").rglob("*") if path.is_file())
    assert not any(b"quillwort" in path.read_bytes() for path in files)
    (scans / "scans/quillwort.png").unlink()
    assert due(scans) is None
    assert answer(scans, "verify", "results")["ok"]


@pytest.mark.parametrize(
    ("name", "write", "image"),
    [("rows.parquet", parquet, lambda seed: {"bytes": png(seed)}), ("rows.jsonl", list, data_uri)],
    ids=["parquet", "data URI"],
)
def test_forgetting_a_row_spares_the_same_words_about_another_image(tmp_path, name, write, image):
    project = Corpora(tmp_path).project({name: write([qa("Q", "A", image=image(seed)) for seed in range(2)])})
    hers, other = build(project).kept
    assert len(answer(project, "forget", hers["id"], "--yes")["rows"]) == 1
    assert build(project).kept == [other]
    assert stored_images(project) == {*other["images"]}
