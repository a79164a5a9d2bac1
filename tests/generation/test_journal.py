"""No reply is paid for twice, and a run that goes nowhere stops."""

import random
import re
import subprocess
import sys
import time
from collections import Counter

import pytest

import tiertune
from support.audited import answer, flip_byte, lasting_bytes
from support.corpora import refusal
from support.project import ProjectFolder
from support.teacher import add_generated_source, case, completion, generated, set_check, set_generation
from tiertune.jobs.data import Curate
from tiertune.jobs.generation import REPLIES, Generate

JOURNAL = "results/store/replies/synthetic.jsonl"
SEED = 'int(row["history"].split()[1][:-1])'


def seeds(requests):
    return [body["seed"] for body in requests]


class Unreliable:
    """The request decides its reply. Whether and when that arrives is left to chance."""

    def __init__(self, luck):
        self.draw, self.delivered = random.Random(luck), Counter()

    def __call__(self, body):
        chance = self.draw.random()
        time.sleep(1.5 if chance < 0.01 else self.draw.random() / 50)
        if chance < 0.2:
            return self.draw.choice([(429, {}, ""), (500, {}, ""), (503, {}, ""), (200, {}, '{"cho'), None])
        self.delivered[body["seed"]] += 1
        return self.reply(body)

    @staticmethod
    def reply(body):
        text = case(body)
        return (completion(text[:40], "length"), f"```json\n{text}\n```", text, text, text)[body["seed"] % 5]


def test_a_killed_run_ends_with_the_corpus_of_an_unbroken_run(project, teacher, tmp_path, tiny_llama):
    unbroken = ProjectFolder.create(tmp_path / "unbroken", tiny_llama)
    for folder, concurrency in ((unbroken, 1), (project, 8)):
        add_generated_source(folder, teacher, rows=120, samples=2)
        set_generation(folder, teacher={"concurrency": concurrency, "timeout_seconds": 1})
        set_check(folder, f'return None if {SEED} % 7 else "a seventh"')
    teacher.answer = Unreliable.reply
    unbroken.build(Curate, "all")
    needed = set(seeds(teacher.requests))

    teacher.answer = server = Unreliable(0)
    command = [sys.executable, tiertune.SNAKEFILE.parent / "scripts/generate.py", "synthetic"]
    for replies in (20, 70):
        with subprocess.Popen(command, cwd=project.path, stderr=subprocess.DEVNULL) as job:
            while server.delivered.total() < replies and job.poll() is None:
                time.sleep(0.001)
            job.kill()
        assert job.returncode == -9
        with (project / JOURNAL).open("ab") as journal:
            journal.write(b'{"id":"0123456789abcdef","reply":{"te')
    project.build(Curate, "all")

    assert lasting_bytes(project, "results/data") == lasting_bytes(unbroken, "results/data")
    assert generated(project) == generated(unbroken)
    assert generated(project)[1]["refusals"].keys() == {"cut off at max_new_tokens", "a seventh"}
    assert server.delivered.keys() == needed and server.delivered.total() <= len(needed) + 2 * 8


def test_more_rows_ask_only_for_the_new_ones_and_fewer_for_none(project, teacher):
    add_generated_source(project, teacher)
    first, _ = generated(project)
    set_generation(project, rows=20, teacher={"concurrency": 3})
    assert generated(project)[0][:12] == first and len(teacher.requests) == 20
    set_generation(project, rows=5)
    assert generated(project)[0] == first[:5] and len(teacher.requests) == 20


def test_a_changed_check_asks_only_for_what_is_then_missing(project, teacher):
    add_generated_source(project, teacher, rows=40)
    set_check(project, "return None")
    first, _ = generated(project)
    passing = [seed for seed in seeds(teacher.requests) if seed % 4]
    set_check(project, f'return None if {SEED} % 4 else "a fourth"')
    rows, summary = generated(project)
    assert len([row for row in rows if row in first]) == len(passing) < len(rows) == 40
    assert len(teacher.requests) == len(set(seeds(teacher.requests))) == 40 + summary["refusals"]["a fourth"]


def test_another_export_of_a_file_asks_only_for_its_new_prompts(project, teacher):
    project.write_rows([{"question": f"Why {n}?", "day": 1} for n in range(8)], "new.jsonl")
    add_generated_source(project, teacher, variables="new.jsonl", prompt="{question}")
    generated(project)
    project.write_rows([{"day": 2, "question": f"Why {n}?"} for n in reversed(range(10))], "new.jsonl")
    assert len(generated(project)[0]) == len(teacher.requests) == 10


@pytest.mark.parametrize(("cap", "size", "most"), [("max_requests", 5, 5), ("max_tokens", 240, 5 + 1)])
def test_a_cap_holds_over_all_runs_and_loses_no_reply(project, teacher, capsys, cap, size, most):
    add_generated_source(project, teacher, **{cap: size})
    set_generation(project, teacher={"concurrency": 2})
    for _ in range(2):
        assert f"{cap}, {size}, is reached" in refusal(capsys, generated, project)
        assert 5 <= len(teacher.requests) <= most
    set_generation(project, **{cap: None})
    assert len(generated(project)[0]) == len(teacher.requests) == 12


def test_a_pass_rate_near_zero_stops_the_run_with_the_commonest_reasons(project, teacher, capsys):
    teacher.answer = lambda body: "No." if body["seed"] % 4 else completion("{", "length")
    add_generated_source(project, teacher, rows=10_000)
    said = refusal(capsys, generated, project)
    assert re.search(r"Only 0 of 100 new .* invalid JSON: \d+; cut off at max_new_tokens: \d+", said)
    assert len(teacher.requests) <= 100 + 16

    teacher.answer = case  # The fault was the server's, and the stored refusals do not stop the next run.
    set_generation(project, rows=30)
    assert len(generated(project)[0]) == 30


def test_a_server_that_goes_bad_in_a_long_run_stops_it(project, teacher, capsys, monkeypatch):
    monkeypatch.setattr("tiertune.generation.progress.REFUSED_IN_A_ROW", 20)
    teacher.answer = lambda body: case(body) if len(teacher.requests) < 50 else "!!!!"
    add_generated_source(project, teacher, rows=10_000, attempts=2)
    assert "The last 20 replies to new prompts were all refused" in refusal(capsys, generated, project)


def test_a_few_hard_prompts_do_not_stop_a_run(project, teacher):
    add_generated_source(project, teacher, variables="cases.jsonl", prompt="{prompt}", attempts=1)
    set_check(project, 'return "hard" if variables["completion"].endswith("V") else None')
    generated(project)
    set_generation(project, attempts=15)
    assert generated(project)[1]["refusals"] == {"hard": 150}


def test_progress_shows_rows_rate_pass_rate_tokens_and_time_left(project, teacher, monkeypatch):
    monkeypatch.setattr("tiertune.generation.run.SECONDS_BETWEEN_LINES", 0.01)
    teacher.delay = 0.02
    add_generated_source(project, teacher)
    set_generation(project, teacher={"concurrency": 2})
    generated(project)
    log = (project / "results/logs/generate.synthetic.log").read_text()
    assert re.search(r"synthetic: \d/12 rows, [\d,]+ a minute, 100% pass, \d+ tokens, 0:00:\d\d left", log)


def test_verify_finds_an_altered_reply_and_no_build_uses_it(project, teacher):
    add_generated_source(project, teacher)
    project.build(Curate, "all")
    rows, _ = generated(project)
    with (project / JOURNAL).open("ab") as journal:
        journal.write(b'{"id":"cut off by a kill')
    assert answer(project, "verify")["ok"]

    stored = project.build(Generate, "synthetic") / REPLIES
    for path in (stored, project / JOURNAL):
        flip_byte(path, path.read_bytes().index(b"Case"))
    faults = {one["path"]: one["problem"] for one in answer(project, "verify")["faults"]}
    assert faults.keys() == {JOURNAL, str(stored.relative_to(project.path))} and "line 1" in faults[JOURNAL]
    assert generated(project)[0] == rows and len(teacher.requests) == 13
