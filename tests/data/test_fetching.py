"""The real HTTP and Hub clients against a server on the loopback interface."""

import gzip
import json

import pytest

from support.corpora import build, distinct_rows, jsonl, parquet, qa, table
from support.web import serving, sha256
from tiertune.jobs.data import FetchData

BODY = jsonl(distinct_rows(5)).encode()
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        server.routes["/rows.jsonl"] = (200, {}, BODY)
        yield server


def url_project(corpora, server, files=None, **source):
    source = {
        "url": f"{server.url}/rows.jsonl?key=SECRET",
        "sha256": sha256(BODY),
        "path": "data/rows.jsonl",
    } | source
    return corpora.project(files or {}, {"rows": source})


def hub_project(corpora, **source):
    return corpora.project({}, {"rows": {"hub": "lab/cases"} | source})


def test_a_url_is_downloaded_once_and_again_when_its_copy_is_gone(corpora, server):
    server.routes["/moved"] = (302, {"Location": "/rows.jsonl"}, b"")
    project = url_project(corpora, server, url=f"{server.url}/moved")
    assert build(project).summary["read"] == build(project).summary["read"] == 5
    assert server.asked == ["/moved", "/rows.jsonl"]
    (project / "data/rows.jsonl").unlink()
    build(project)
    assert (project / "data/rows.jsonl").read_bytes() == BODY


def test_a_compressed_download_keeps_its_own_checksum(corpora, server):
    packed = gzip.compress(BODY)
    server.routes["/rows.gz"] = (200, {"Content-Encoding": "gzip"}, packed)
    project = url_project(corpora, server, url=f"{server.url}/rows.gz", sha256=sha256(packed), path=None)
    assert build(project).summary["read"] == 5


def test_a_copy_at_the_path_is_checked_and_used_without_a_download(corpora, server, refused):
    assert build(url_project(corpora, server, {"data/rows.jsonl": BODY})).summary["read"] == 5
    altered = url_project(corpora, server, {"data/rows.jsonl": BODY + b"\n"})
    assert f"data/rows.jsonl has the SHA-256 {sha256(BODY + bytes([10]))}" in refused(build, altered)
    assert server.asked == []


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [(BODY.upper(), 200, sha256(BODY.upper())), (BODY[:100], 200, "cut off"), (BODY, 403, "403 Forbidden")],
    ids=["wrong checksum", "cut off", "refused"],
)
def test_a_bad_download_leaves_no_file_and_the_next_run_mends_it(
    corpora, server, refused, sent, status, cause
):
    project = url_project(corpora, server)
    server.routes["/rows.jsonl"], server.sent_instead["/rows.jsonl"] = (status, {}, BODY), sent
    message = refused(build, project)
    assert cause in message
    assert "SECRET" not in message
    assert list((project / "data").iterdir()) == []
    server.routes["/rows.jsonl"], server.sent_instead = (200, {}, BODY), {}
    assert build(project).summary["read"] == 5


def test_a_hub_dataset_stays_at_the_commit_it_was_pinned_to(corpora, server):
    server.publish(OLD, {"cases.csv": table([qa("Ward?", "007")]).encode(), "README.md": b"Hello"})
    project = hub_project(corpora)
    assert build(project).texts == [("Ward?", "007")]
    assert project.json("tiertune.lock")["datasets"] == {"lab/cases@main": OLD}

    server.publish(NEW, {"cases.csv": table([qa("Ward?", "008")]).encode()})
    (project / f"data/downloads/lab/cases/{OLD}/cases.csv").unlink()
    assert build(project).texts == [("Ward?", "007")]
    (project / "tiertune.lock").unlink()
    assert build(project).texts == [("Ward?", "008")]


CARD = [
    {
        "config_name": "en",
        "data_files": [{"split": name, "path": f"en/{name}-*"} for name in ("train", "test")],
    },
    {"config_name": "zh", "data_files": "zh.jsonl"},
]
NAMES = ("en/train-0.parquet", "en/train-1.parquet", "en/test-0.parquet", "zh.jsonl")


@pytest.mark.parametrize(
    ("card", "source", "expected"),
    [
        (CARD, {"subset": "en"}, NAMES[:2]),
        (CARD, {"subset": "en", "hub_split": "test", "revision": OLD}, NAMES[2:3]),
        (CARD, {"subset": "zh"}, NAMES[3:]),
        (None, {}, NAMES[:2]),
    ],
)
def test_only_the_files_of_the_subset_and_split_are_fetched(corpora, server, card, source, expected):
    server.publish(OLD, {name: parquet([qa(name, "A")]) for name in NAMES}, card)
    assert tuple(prompt for prompt, _ in build(hub_project(corpora, **source)).texts) == expected
    assert {path.partition(f"/resolve/{OLD}/")[2] for path in server.asked} - {""} == set(expected)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({}, "several subsets. Set `subset` to one of: en, zh"),
        ({"subset": "en", "hub_split": "dev"}, "`hub_split` may be: train, test"),
        ({"revision": "v9"}, "no revision 'v9'"),
        ({"hub": "lab/typo"}, "lab/typo is not a dataset on the Hub"),
        ({"hub": "lab/down"}, "lab/down could not be fetched from"),
    ],
)
def test_a_hub_source_that_cannot_be_had_says_why(corpora, server, refused, source, cause):
    server.publish(OLD, dict.fromkeys(NAMES, BODY), CARD)
    server.routes["/api/datasets/lab/cases/revision/v9"] = (404, {"X-Error-Code": "RevisionNotFound"}, b"")
    server.routes["/api/datasets/lab/down"] = (503, {}, b"")
    assert cause in refused(build, hub_project(corpora, **source))


@pytest.mark.parametrize(
    ("sent", "cause"), [(b"", "could not be fetched"), (BODY.upper(), "SHA-256")], ids=["cut off", "altered"]
)
def test_a_bad_hub_download_stops_the_build_and_the_next_run_mends_it(corpora, server, refused, sent, cause):
    server.publish(OLD, {"rows.jsonl": BODY})
    server.sent_instead[f"/datasets/lab/cases/resolve/{OLD}/rows.jsonl"] = sent
    project = hub_project(corpora)
    assert cause in refused(build, project)
    server.sent_instead.clear()
    assert build(project).summary["read"] == 5


def test_the_workflow_fetches_and_then_needs_no_network(corpora, server):
    server.publish(OLD, {"rows.jsonl": BODY})
    project = hub_project(corpora)
    project.snakemake("results/data/report.html", env={"HF_HUB_OFFLINE": "0"})
    assert project.json("results/data/summary.json")["read"] == 5
    server.routes.clear()
    assert "Nothing to be done" in project.snakemake("results/data/report.html").stdout


def test_output_changes_only_with_a_raised_version(corpora, server):
    fetched = json.loads(
        (url_project(corpora, server).build(FetchData, "rows") / "fetched.json").read_bytes()
    )
    expected = {"format_version": 1, "revision": None, "files": {"data/rows.jsonl": sha256(BODY)}}
    assert (FetchData.version, fetched) == (1, expected)
