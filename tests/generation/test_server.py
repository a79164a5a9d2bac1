"""A teacher behind a server that differs from the next one, fails, and wants a key."""

import time
from collections import Counter

import pytest

from support.corpora import refusal
from support.teacher import (
    add_generated_source,
    asked,
    case,
    completion,
    generated,
    set_generation,
    teaching,
)
from tiertune.jobs.data import Curate
from tiertune.workflow.engine import run_options

KEY = "sk-4f9a1c7e2b6d8e0a35"
FIELDS = ["history", "reasoning", "conclusion"]


def written(project):
    files = (path for path in (project / "results").rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files).decode()


def test_a_request_has_the_settings_and_the_schema(project, teacher):
    add_generated_source(project, teacher, rows=1, json_schema=FIELDS, system="You see {sex} patients.")
    set_generation(project, teacher={"temperature": 0.5, "top_p": 0.9, "max_new_tokens": 77})
    [row], summary = generated(project)
    [body] = teacher.requests
    assert (
        body.items() >= {"model": "lab/teacher", "temperature": 0.5, "top_p": 0.9, "max_tokens": 77}.items()
    )
    assert body["messages"][0] == {"role": "system", "content": f"You see {row['cell']['sex']} patients."}
    assert body["response_format"]["json_schema"]["schema"]["required"] == FIELDS
    assert teacher.keys == {None} and summary["answered_as"] == ["served-name"]


@pytest.mark.parametrize("taken", ["json_object", None])
def test_a_server_is_asked_in_the_form_that_it_takes(project, teacher, taken):
    def answer(body):
        if "max_tokens" in body:
            return 400, {}, "Use 'max_completion_tokens' instead."
        return case(body) if body.get("response_format", {}).get("type") == taken else (400, {}, "no format")

    teacher.answer = answer
    add_generated_source(project, teacher, json_schema=FIELDS)
    set_generation(project, teacher={"concurrency": 1})
    assert generated(project)[1]["refusals"] == {}
    assert len(teacher.requests) == 12 + (2 if taken else 3)


def test_as_many_requests_are_in_flight_as_the_setting_says(project, teacher):
    def once_all_have_come(body):
        deadline = time.monotonic() + 20
        while teacher.most_in_flight < 64 and time.monotonic() < deadline:
            time.sleep(0.02)
        return case(body)

    teacher.answer = once_all_have_come
    add_generated_source(project, teacher, rows=200)
    set_generation(project, teacher={"concurrency": 64})
    assert len(generated(project)[0]) == len(teacher.requests) == 200 and teacher.most_in_flight == 64


def test_failures_are_sent_again_after_longer_and_longer_waits(project, teacher, monkeypatch):
    monkeypatch.setattr("tiertune.generation.server.FIRST_WAIT_SECONDS", 0.01)
    failures = [(429, {"Retry-After": "0.3"}, ""), (500, {}, ""), None, (200, {}, "<html>"), (503, {}, "")]
    times = []

    def answer(body):
        times.append(time.monotonic())
        return failures[len(times) - 1] if len(times) <= len(failures) else case(body)

    teacher.answer = answer
    add_generated_source(project, teacher, rows=1)
    assert generated(project)[1]["refusals"] == {}
    assert teacher.requests == teacher.requests[:1] * 6
    assert times[1] - times[0] >= 0.3 and times[5] - times[4] >= 0.08


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((503, {}, ""), "it answered 503, on try 10"),
        ((500, {}, ""), "it answered 500, on try 10"),
        ((429, {"Retry-After": "86400"}, ""), "it answered 429, on try 1"),
        ((401, {}, ""), "Set OPENAI_API_KEY"),
        ((404, {}, "no such model"), "it answered 404 (no such model)"),
        ((400, {}, "no such parameter"), "it answered 400 (no such parameter)"),
    ],
)
def test_a_server_that_answers_nothing_stops_the_run(project, teacher, capsys, monkeypatch, answer, message):
    monkeypatch.setattr("tiertune.generation.server.FIRST_WAIT_SECONDS", 0.0001)
    teacher.answer = lambda body: answer
    add_generated_source(project, teacher, rows=2)
    assert message in refusal(capsys, generated, project)


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ((500, {}, ""), "the server fails on this request"),
        ((400, {}, "against the policy"), "the server fails on this request"),
        ((400, {}, "exceeds the available context size"), "prompt too long for the teacher"),
    ],
)
def test_one_prompt_that_the_server_fails_on_does_not_stop_the_others(
    project, teacher, monkeypatch, failure, reason
):
    monkeypatch.setattr("tiertune.generation.server.FIRST_WAIT_SECONDS", 0.0001)
    teacher.answer = lambda body: failure if "case 3?" in asked(body) else "Fine"
    add_generated_source(project, teacher, variables="cases.jsonl", prompt="{prompt}", attempts=1)
    rows, summary = generated(project)
    assert len(rows) == 39 and summary["refusals"] == {reason: 1}

    set_generation(project, reply_format="text")  # Now it is the only request that is made.
    assert generated(project)[0] == rows
    teacher.answer = lambda body: "Fine"
    set_generation(project, attempts=2)
    assert len(generated(project)[0]) == 40


def test_neither_a_redirect_nor_a_proxy_takes_rows_elsewhere(project, teacher, capsys, monkeypatch):
    with teaching() as other:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        teacher.answer = lambda body: (307, {"Location": f"{other.url}/chat/completions"}, "")
        add_generated_source(project, teacher, rows=1)
        assert "it answered 307" in refusal(capsys, generated, project)
        assert other.requests == [] and teacher.requests


@pytest.mark.parametrize("place", ["environment", ".env"])
def test_the_key_is_sent_and_is_in_no_record_or_log(project, teacher, capsys, monkeypatch, place):
    if place == ".env":
        (project / ".env").write_text(f"LAB_KEY={KEY}\n")
    else:
        monkeypatch.setenv("LAB_KEY", KEY)
    add_generated_source(project, {"url": teacher.url, "model": "m", "api_key_env": "LAB_KEY"})
    teacher.answer = lambda body: (404, {}, f"Nothing for {KEY}")
    assert "Nothing for [key]" in refusal(capsys, generated, project)
    teacher.answer = lambda body: completion(case(body)) | {"model": f"m for {KEY}"}
    project.build(Curate, "all")
    assert teacher.keys == {f"Bearer {KEY}"} and KEY not in written(project)


def test_a_password_in_the_address_is_in_no_record_or_log(project, teacher):
    add_generated_source(project, {"url": teacher.url.replace("//", f"//lab:{KEY}@"), "model": "m"})
    project.build(Curate, "all")
    assert [key[:6] for key in teacher.keys] == ["Basic "] and KEY not in written(project)


def test_an_error_of_the_server_does_not_put_a_row_in_the_log(project, teacher, capsys):
    teacher.answer = lambda body: (404, {}, f"Cannot answer {asked(body)}")
    add_generated_source(project, teacher, variables="cases.jsonl", prompt="{prompt}")
    assert "stage of case" not in refusal(capsys, generated, project) + written(project)


def test_a_request_that_stalls_is_sent_again(project, teacher):
    tries = Counter()

    def answer(body):
        tries[body["seed"]] += 1
        time.sleep(1 if tries[body["seed"]] == 1 else 0)
        return case(body)

    teacher.answer = answer
    add_generated_source(project, teacher, rows=2)
    set_generation(project, teacher={"timeout_seconds": 0.2})
    assert len(generated(project)[0]) == len(tries) == 2 and min(tries.values()) >= 2
    assert (
        "no reply came in `timeout_seconds`" in (project / "results/logs/generate.synthetic.log").read_text()
    )


def test_a_container_gets_the_key_the_check_and_the_hosts_loopback(project, teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("LAB_KEY", KEY)
    (tmp_path / "checks.py").touch()
    server = {"url": teacher.url, "model": "m", "api_key_env": "LAB_KEY"}
    add_generated_source(project, server, check="../checks.py:is_sound")
    options = run_options(project.job(Curate).project.config, podman=True, flavour="cpu", digest="sha256:0")
    assert {"--env=LAB_KEY", "--network=host"} <= set(options) and KEY not in str(options)
    assert f"destination={tmp_path / 'checks.py'},readonly" in str(options)
