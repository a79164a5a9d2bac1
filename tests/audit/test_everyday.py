"""What a run shows, and the commands that say where a project stands."""

import os
import re
import signal
from contextlib import chdir
from pathlib import Path

import psutil
import pytest

import tiertune
from support import audited
from support.audited import FINAL, answer, command
from support.terminal import terminal
from tiertune.job_logs import JobLog, Progress
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.tokens import Encode
from tiertune.workflow import ending


def test_a_whole_build_is_a_line_for_each_stage_and_its_results(unbroken):
    lines = (unbroken.path.parent / "shown.txt").read_text().splitlines()
    stages = [line.split()[1] for line in lines if re.match(r"\[\d/9\] ", line)]
    assert sorted(stages) == sorted(path.stem for path in (unbroken / "results/logs").glob("*.log"))
    assert len(lines) <= 40 and len(stages) == 9
    assert any("rows are in dropped.jsonl" in line for line in lines), "a warning must be shown"
    assert lines[-2] == f"Done: {audited.REPORT}" and lines[-1].startswith("Next: `tiertune chat`")
    [full] = (unbroken / ".snakemake/log").iterdir()
    assert "Job stats" in full.read_text()
    assert " step 1/" in (unbroken / "results/logs/train.tier1.log").read_text()


def test_the_next_step_is_never_to_ship_what_is_held_or_not_yet_ranked(built):
    def next_step(target):
        with chdir(built.path):
            return list(ending.ending(built.job(Evaluate).project, [Path(target)]))[-1]

    assert "to ship it" in next_step(FINAL)
    with built.config() as config:
        config["evaluation"]["gates"] = [{"metric": "loss", "at_most": 0}]
    built.build(Evaluate)
    assert "why tier1 cannot be exported" in next_step(FINAL)
    built.set_tier(sweep={"lora_r": [4]})
    assert "ranks the tiers" in next_step("results/report.html")


def test_a_wrong_columns_message_comes_last_and_status_repeats_it(project):
    with project.config() as config:
        config["data"]["sources"]["cases"] |= {"prompt": "{questoin}", "response": "{completion}"}
    failed = project.tiertune("show-tokens", check=False)
    assert failed.returncode == 1 and "has the field 'questoin'" in failed.stderr.splitlines()[-1]
    assert "Error in rule" not in failed.stderr
    assert "has the field 'questoin'" in command(project, "status")[1]
    in_full = project.snakemake("--verbose", "results/data/train.jsonl", check=False).stdout
    assert "Error in rule ingest" in in_full and "has the field 'questoin'" in in_full


def test_a_projects_own_rule_keeps_snakemakes_error(project):
    own = 'rule own:\n    output: "own.txt"\n    shell: "exit 3"\n'
    (project / "Snakefile").write_text(f"include: {str(tiertune.SNAKEFILE)!r}\n\n{own}")
    shown = project.snakemake("own.txt", check=False).stdout
    assert "[1/1] own" in shown and "Error in rule own" in shown and "exit status 3" in shown


def test_a_live_run_is_seen_from_outside_and_its_death_is_explained(project):
    project.set_tier(num_epochs=2000, save_steps=100000)
    project.build(Encode)
    with terminal(project.snakemake_command(FINAL), project.path) as window:
        window.wait_for(r"\r\x1b\[K  [#-]{5,} tier1  step \d+/8000 .* loss .* tokens/s")
        [job] = [job for job in answer(project, "status")["jobs"] if job["job"] == "train.tier1"]
        assert job["state"] == "running" and 1 <= job["progress"]["done"] < job["progress"]["total"] == 8000
        listed = command(project, "store")[1]
        assert "running" in listed and "unfinished" not in listed
        [trainer] = psutil.Process(window.process.pid).children()
        os.kill(trainer.pid, signal.SIGKILL)
        assert window.wait_until_all_have_ended() != 0
    assert "train.tier1 was ended by SIGKILL" in window.screen.strip().splitlines()[-1]
    assert "Nothing is running" in command(project, "status")[1]
    assert "unfinished" in command(project, "store")[1]


def test_status_names_what_is_due_and_why(built):
    assert f"{FINAL}, results/tier1/eval" in command(built, "status")[1]
    built.set_tier(learning_rate=0.02)
    jobs = {job["job"]: job for job in answer(built, "status")["jobs"]}
    assert jobs["train.tier1"]["reason"] == "learning_rate went from 0.01 to 0.02"
    assert (jobs["encode.tier1"]["state"], jobs["evaluate.tier1"]["state"]) == ("current", "due")
    (built / "notes.csv").unlink()
    status, said = command(built, "status")
    assert status == 0 and said.count("A run would stop") == 1 and "notes.csv" in said


def test_runs_shows_only_the_settings_that_differ_and_each_runs_own_scores(unbroken, next_week):
    earlier, later = sorted(answer(next_week, "runs")["runs"], key=lambda run: len(run["published"]))
    assert {*later["settings"]} == {"examples_digest", "max_steps"}
    assert (earlier["settings"]["max_steps"], later["settings"]["max_steps"]) == (None, 3)
    assert earlier["scores"]["tuned"] == unbroken.json(audited.REPORT)["tuned"]
    assert (later["scores"], later["published"]) == (None, [FINAL])
    assert f"{earlier['scores']['tuned']['loss']:.3f}" in command(next_week, "runs")[1]


def test_commands_work_from_a_subfolder_with_its_paths_and_either_spelling(built):
    inside = built / "results/tier1"
    assert command(inside, "verify", "final")[0] == 0
    assert command(inside, "verify", "results")[0] == 1
    status, said = command(inside, "eval")
    assert status == 0 and "See results/tier1/eval/report.html" in said
    assert answer(built, "eval") == built.json(audited.REPORT)
    assert command(built, "store", "--free_unfinished")[0] == 0
    for flag in ("--max_steps", "--max-steps"):
        assert "greater than or equal to 1" in command(built, "train", f"{flag}=0")[1]
    assert command(built, "--version") == (0, f"tiertune {tiertune.__version__}\n")


@pytest.mark.parametrize(("options", "files"), [((), ["merged", "model.gguf"]), (["--no-gguf"], ["merged"])])
def test_export_asks_for_the_tiers_exports(project, monkeypatch, options, files):
    asked = []
    monkeypatch.setattr("tiertune.cli.building.snakemake", lambda targets, **_: asked.extend(targets))
    wanted = [f"results/tier1/{name}" for name in files]
    assert answer(project, "export", *options)["exports"] == list(map(str, asked)) == wanted


def test_unused_builds_are_mentioned_only_once_they_are_large(next_week, tmp_path):
    project = audited.copy(next_week, tmp_path / "project")
    (project / "results/store/train" / ("0" * 20)).mkdir()
    with chdir(project.path):
        state = project.job(Evaluate).project
        assert list(ending.unused_builds(state)) == []
        with (project / "results/store/train" / ("0" * 20) / "weights").open("wb") as sparse:
            sparse.truncate(6 * 10**9)
        [line] = ending.unused_builds(state)
    assert "6.0 GB" in line


def test_a_log_is_read_in_whole_lines_and_keeps_the_last_count(tmp_path):
    log, at = JobLog(tmp_path / "job.log"), "2026-01-01 10:00:00,000"
    assert log.read() == []
    log.path.write_text(f"{at} INFO step 3/1,200\n{at} INFO saved runs/12/34\n{at} ERROR Error: tw")
    assert len(log.read()) == 2 and log.progress == Progress("step 3/1,200", 3, 1200)
    with log.path.open("a") as file:
        file.write(f"o\nlines\n{at} ERROR Error: two\nlines\n")
    log.read()
    assert log.errors == ["Error: two\nlines"]
