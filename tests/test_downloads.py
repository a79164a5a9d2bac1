"""Every kind of download against a server that fails, and the pins of benchmarks."""

import contextlib
import gzip
import json
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from huggingface_hub import constants
from pyarrow.parquet import read_table

from support.audited import command
from support.corpora import distinct_rows, jsonl, refusal
from support.project import ProjectFolder
from support.web import serving, sha256
from tiertune.chain.locks import lock
from tiertune.chain.plan import Plan
from tiertune.chain.retries import TRIES
from tiertune.config.data import Source
from tiertune.data.hub_splits import NoSuchSplit, split_files
from tiertune.jobs.benchmarks import FetchBenchmarks
from tiertune.jobs.data import FetchData
from tiertune.jobs.models import FetchModel

BODY = jsonl(distinct_rows(10)).encode()
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TIERTUNE_FETCH_ONLY", "1")
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def project(tmp_path):
    return ProjectFolder.create(tmp_path / "project", "lab/cases")


class Fetch:
    """One file of some kind: its `route` on the server, the `listing` asked for first, and its `path`."""

    def __init__(self, kind, server, project):
        self.project, self.job, self.listing = project, (FetchData, "cases"), "/api/datasets/lab/cases"
        source = {"hub": "lab/cases"}
        if kind == "url":
            source = {"url": f"{server.url}/rows", "sha256": sha256(BODY), "path": "data/rows"}
            self.route, self.path = "/rows", project / "data/rows"
            server.routes[self.route] = (200, {}, BODY)
        elif kind == "dataset":
            server.publish(OLD, {"rows.jsonl": BODY})
            self.route = f"/datasets/lab/cases/resolve/{OLD}/rows.jsonl"
            self.path = project / f"data/downloads/lab/cases/{OLD}/rows.jsonl"
        else:
            server.publish(OLD, {"config.json": b"{}", "model.safetensors": BODY}, kind="models")
            self.job, self.listing = (FetchModel, "tier1"), "/api/models/lab/cases/revision/main"
            self.route = f"/lab/cases/resolve/{OLD}/model.safetensors"
            self.path = Path(constants.HF_HUB_CACHE, f"models--lab--cases/snapshots/{OLD}/model.safetensors")
        with project.config() as config:
            config["data"]["sources"]["cases"] = source

    def __call__(self):
        self.project.build(*self.job)
        assert self.path.read_bytes() == BODY and not self.leftovers

    @property
    def leftovers(self):
        return [
            path for path in self.project.path.parent.rglob("*") if path.suffix in (".partial", ".incomplete")
        ]


@pytest.fixture
def fetch(request, server, project):
    return Fetch(request.param, server, project)


def kinds(*names):
    return pytest.mark.parametrize("fetch", names or ("url", "dataset", "model"), indirect=True)


@kinds()
@pytest.mark.parametrize("mishap", [(429, {}), (500, {}), (503, {}), "cut", "reset"], ids=str)
def test_a_passing_failure_is_tried_again(fetch, server, mishap):
    server.mishaps[fetch.route], server.mishaps[fetch.listing] = [mishap] * 2, [mishap]
    fetch()
    assert not server.mishaps[fetch.route]


@kinds()
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(fetch, server, status):
    server.mishaps[fetch.route] = [(status, {"Retry-After": "77"})]
    fetch()
    assert 77 <= max(server.waits) <= 78


@kinds("url")
@pytest.mark.parametrize(("ahead", "waits"), [(100, range(90, 101)), (-100, [0])])
def test_retry_after_may_be_a_date(fetch, server, ahead, waits):
    server.mishaps[fetch.route] = [(503, {"Retry-After": formatdate(time.time() + ahead, usegmt=True)})]
    fetch()
    assert int(max(server.waits)) in waits


@kinds("url", "dataset")
@pytest.mark.parametrize(
    ("mishaps", "tries", "cause"),
    [
        (["cut", *[(503, {})] * 99], TRIES, "503 Service Unavailable"),
        ([(404, {})], 1, "404 Not Found"),
        ([(429, {"Retry-After": "86400"})], 1, "asked for a wait of 86400 s"),
    ],
)
def test_a_lasting_failure_is_named_and_leaves_nothing(fetch, server, capsys, mishaps, tries, cause):
    server.mishaps[fetch.route] = list(mishaps)
    assert cause in refusal(capsys, fetch).splitlines()[-1]
    assert (len(server.starts[fetch.route]), fetch.leftovers, fetch.path.exists()) == (tries, [], False)


@kinds("url", "dataset")
def test_a_download_goes_on_where_it_broke_for_as_long_as_it_gets_further(fetch, server):
    server.mishaps[fetch.route] = ["reset", (503, {}), *["cut"] * 9]
    fetch()
    assert server.starts[fetch.route] == [0, 100, *range(100, 1001, 100)]


@kinds("dataset")
def test_a_short_file_that_the_hub_has_no_checksum_of_is_not_taken(fetch, server, capsys):
    listing = {"id": "lab/cases", "sha": OLD, "siblings": [{"rfilename": "rows.jsonl", "size": len(BODY)}]}
    server.routes[fetch.listing] = (200, {}, json.dumps(listing).encode())
    server.routes[fetch.route], server.takes_ranges = (200, {}, BODY[:100]), False
    assert f"100 of {len(BODY)} bytes came" in refusal(capsys, fetch)
    server.routes[fetch.route] = (200, {}, BODY)
    fetch()


@kinds("model")
def test_a_models_file_goes_on_where_it_was_cut_off(fetch, server, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 50)  # The client keeps whole chunks, of 10 MB.
    server.mishaps[fetch.route] = ["cut", "cut"]
    fetch()
    assert server.starts[fetch.route] == [0, 100, 200]


@kinds("url")
def test_a_server_that_takes_no_ranges_or_compresses_starts_over(fetch, server):
    server.mishaps[fetch.route], server.takes_ranges = ["cut"], False
    fetch()
    fetch.path.unlink()
    server.routes[fetch.route] = (200, {"Content-Encoding": "gzip"}, gzip.compress(BODY))
    server.mishaps[fetch.route], server.takes_ranges = ["cut"], True
    fetch()


@kinds("url", "dataset")
@pytest.mark.parametrize(
    ("part", "starts"),
    [(BODY[:300], [300]), (b"x" * 300, [300, 0]), (BODY + b"x", [len(BODY) + 1, 0])],
    ids=range(3),
)
def test_what_a_kill_left_is_used_if_it_is_sound(fetch, server, part, starts):
    fetch.path.parent.mkdir(parents=True)
    fetch.path.with_name(f".{fetch.path.name}.partial").write_bytes(part)
    fetch()
    assert server.starts[fetch.route] == starts


@kinds("model")
def test_a_dead_process_s_part_of_a_model_is_cleared_and_a_live_one_s_is_not(fetch):
    blobs = fetch.path.parents[2] / "blobs"
    blobs.mkdir(parents=True)
    for name in ("dead", "live"):
        (blobs / f"{name}.0123abcd.incomplete").touch()
    with lock(Path(constants.HF_HUB_CACHE, ".locks/models--lab--cases/live.lock"), wait=True):
        fetch.project.build(*fetch.job)
    assert [path.name for path in fetch.leftovers] == ["live.0123abcd.incomplete"]


@pytest.mark.parametrize(
    ("names", "card", "split", "expected"),
    [
        (["data/extra-00000-of-00001.parquet", "train.csv"], None, "extra", [0]),
        (["train/a.csv", "test/a.csv", "README.md", "dataset_info.json"], None, "train", [0]),
        (["contest.csv", "b [1].csv", ".hidden.csv"], None, "train", [0, 1]),
        (["en/dev.csv", "zh/dev.csv"], {"data_dir": "en/"}, "validation", [0]),
        (["a.csv", "b/c.csv"], {"data_files": ["./b/*", "absent.csv"]}, "train", [1]),
    ],
)
def test_splits_are_those_that_datasets_finds(names, card, split, expected):
    found = split_files(Source(hub="lab/cases", hub_split=split), names, [card] if card else [])
    assert found == sorted(names[index] for index in expected)


def test_a_card_can_name_no_file_outside_its_dataset(server, tmp_path):
    (tmp_path / "own.csv").touch()
    places = [f"{tmp_path}/*.csv", f"{server.url}/a.csv", f"b.csv::{server.url}/a.zip", "../*"]
    with pytest.raises(NoSuchSplit, match="no data files"):
        split_files(Source(hub="lab/cases"), ["../a.csv"], [{"data_files": places}])
    assert server.asked == []


TASK = """
task: quiz
dataset_path: lab/cases
test_split: test
output_type: multiple_choice
doc_to_text: question
doc_to_choice: [a, b]
doc_to_target: 0
"""


@pytest.fixture
def quiz(project, server, monkeypatch):
    """Fetches the benchmark, and returns its questions."""
    pytest.importorskip("lm_eval")
    from datasets import config as datasets_config
    from huggingface_hub import HfFileSystem

    for name, value in {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(datasets_config, name, value)
    HfFileSystem.clear_instance_cache()
    (project / "tasks").mkdir()
    (project / "tasks/quiz.yaml").write_text(TASK)
    with project.config() as config:
        config["evaluation"] = {"benchmarks": ["quiz"], "benchmark_folder": "tasks"}
    return lambda: read_table(project.build(FetchBenchmarks, "all") / "quiz/test.parquet")[
        "question"
    ].to_pylist()


def questions(text):
    return {"test.jsonl": jsonl([{"question": text}]).encode()}


def test_a_benchmark_stays_at_its_pin_until_that_is_moved(quiz, server, project):
    server.publish(OLD, questions("Old?"))
    server.mishaps["/api/datasets/lab/cases/revision/main"] = [(503, {})]
    server.mishaps[f"/datasets/lab/cases/resolve/{OLD}/test.jsonl"] = [(503, {})]
    assert quiz() == ["Old?"]
    assert project.json("tiertune.lock")["datasets"] == {"lab/cases@main": OLD}
    with contextlib.chdir(project.path):
        assert Plan().reason(project.job(FetchBenchmarks, "all")) is None

    server.publish(NEW, questions("New?"))
    (project / "tasks/quiz.yaml").write_text(TASK + "# Fetched again.")
    assert quiz() == ["Old?"]
    assert command(project, "update-pins")[0] == 0
    assert quiz() == ["New?"]


def test_a_benchmark_that_is_a_script_is_pinned_at_its_parquet_copy(quiz, server, project):
    server.publish(OLD, {"cases.py": b""})
    server.publish(NEW, questions("Copied?"), revision="refs/convert/parquet")
    assert quiz() == ["Copied?"]
    assert project.json("tiertune.lock")["datasets"]["lab/cases@refs/convert/parquet"] == NEW


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("dataset_path: lab/typo", "quiz (lab/typo) cannot be fetched: the server answered 404"),
        ("dataset_name: typo", "'typo' not found"),
        ("test_split: dev", "has no split 'dev', only: test"),
        ("metadata: 2025-02-30", "quiz.yaml, line 9: '2025-02-30' is no possible date"),
        ("include: deep", "deep, line 1: values are nested"),
    ],
)
def test_a_benchmark_that_cannot_be_had_says_why(quiz, server, project, capsys, more, cause):
    server.publish(OLD, questions("Old?"))
    kept = [line for line in TASK.splitlines() if not line.startswith(more.partition(":")[0])]
    (project / "tasks/quiz.yaml").write_text("\n".join([*kept, more]))
    (project / "tasks/deep").write_text("[" * 10**5)
    assert cause in refusal(capsys, quiz)
