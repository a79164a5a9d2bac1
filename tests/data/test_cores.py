"""Curation on several processes."""

import os
import subprocess
import sys

import psutil
import pytest

from support.corpora import prose, qa
from tiertune.chain import cores
from tiertune.data import corpus
from tiertune.errors import UserError
from tiertune.files import files_under


@pytest.fixture
def two_processes(monkeypatch):
    def start():
        monkeypatch.setattr(cores, "usable_cores", lambda: 2)
        monkeypatch.setattr(cores, "_LEAST_BATCHES", 1)
        monkeypatch.setattr(corpus, "_BATCH_BYTES", 5000)

    yield start
    cores._pool(2).shutdown()
    cores._pool.cache_clear()


def test_the_corpus_has_the_same_bytes_on_any_number_of_processes(corpora, two_processes):
    rows = [qa(prose(n, 80), prose(-n, 80)) for n in range(1, 30)]
    near = [qa(f"Please: {row['question']}", row["answer"]) for row in rows[:9]]
    twins = [qa(f"{row['question']} 50 mg", row["answer"]) for row in rows[5:14]]
    files = {"a.jsonl": [*rows, qa("Q", "")], "b.jsonl": [*near, *twins, *rows[:3]]}
    alone = corpora.build(files)
    two_processes()
    spread = corpora.build(files)
    assert cores._pool.cache_info().hits > 0
    assert spread.summary["rejected"] == 1 + 9 + 3
    for name, path in files_under(alone.folder).items():
        assert name.startswith("provenance") or path.read_bytes() == (spread.folder / name).read_bytes()


def test_a_killed_worker_stops_the_build(two_processes):
    two_processes()
    with pytest.raises(UserError, match="killed"):
        list(cores.on_cores(os._exit, [1]))


def test_workers_end_with_a_killed_job():
    program = (
        "from tiertune.chain import cores; print(cores._pool(2).submit(int).result(), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        workers = psutil.Process(job.pid).children()
        job.kill()
        # Each holds this pipe open for as long as it lives.
        assert job.communicate(timeout=60)[0] == b""
    assert workers
