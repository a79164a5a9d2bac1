"""`diff`, `trace`, `store` and `update-pins`."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import audited
from support.audited import FINAL, answer, builds, command, flip_byte
from support.project import ProjectFolder
from tiertune.audit import comparison, formatting
from tiertune.audit.lineage import Lineage
from tiertune.chain.locks import lock


@pytest.fixture
def earlier(unbroken):
    """Last week's model, as next week's store holds it."""
    return f"results/store/publish/{next(iter(builds(unbroken, 'publish')))}"


def fates(project, query):
    records = answer(project, "trace", query)["records"]
    return {use["model"]: use["fate"] for record in records for use in record["uses"]}


def test_diff_names_the_rows_settings_and_files_that_changed(next_week, unbroken, earlier, tmp_path):
    shutil.copytree(unbroken / FINAL, tmp_path / "copy")
    for old in (earlier, tmp_path / "copy", unbroken.path):
        report = answer(next_week, "diff", old, "results/tier1")
        [added], [removed] = report["rows"]["added"], report["rows"]["removed"]
        assert (added["file"], added["line"], removed["line"]) == ("notes.csv", 2, 2)
        assert "pancreas" in next(
            str(row) for row in next_week.jsonl("results/data/train.jsonl") if row["id"] == added["id"]
        )
        changes = report["changes"]
        assert changes["config"] == {"tiers.tier1.max_steps": {"a": None, "b": 3}}
        assert list(changes["raw_files"]) == ["notes.csv"]
        assert "adapter_model.safetensors" in changes["files"]
        assert changes["model"] == changes["code"] == changes["versions"] == {}
    assert "tiers.tier1.max_steps: none -> 3" in command(next_week, "diff", earlier, FINAL)[1]
    assert "nothing differs" in command(next_week, "diff", earlier, tmp_path / "copy")[1]


def test_diff_of_two_separate_builds_of_one_model_names_only_strict_mode_and_their_times(unbroken, elsewhere):
    report = answer(unbroken, "diff", FINAL, elsewhere / FINAL)
    changed = {topic: list(changes) for topic, changes in report["changes"].items() if changes}
    assert changed == {"model": ["code_digest", "environment"], "files": ["training_metadata.json"]}
    assert not any(report["rows"].values())


def test_diff_names_other_code_and_versions_even_within_one_build(unbroken):
    before, after = Lineage.find(unbroken / FINAL), Lineage.find(unbroken / FINAL)
    [stretch] = after.of("train").stretches
    old = stretch["packages"]["peft"]
    stretch["packages"]["peft"], stretch["code_digest"] = "99.0", "f" * 64
    report = comparison.compare(before, after)
    assert list(report["changes"]["code"]) == ["code_digest"]
    assert report["changes"]["versions"] == {"peft": {"a": old, "b": [old, "99.0"]}}
    assert f"  peft: {old} -> [{old}, 99.0]" in formatting.comparison(report)


def test_diff_without_the_stores_says_that_it_cannot_name_the_rows(next_week, unbroken, tmp_path):
    for name, project in (("a", unbroken), ("b", next_week)):
        shutil.copytree(project / FINAL, tmp_path / name)
    assert answer(tmp_path, "diff", "a", "b")["rows"] is None
    assert "one of them is in no store here" in command(tmp_path, "diff", "a", "b")[1]


def test_records_say_nothing_of_other_tiers(next_week):
    assert not any("a secret" in path.read_text() for path in (next_week / FINAL).rglob("*.json"))


def test_trace_finds_a_row_by_text_or_id_with_its_file_and_line(unbroken):
    [record] = answer(unbroken, "trace", "ABOUT  the\nliver")["records"]
    assert (record["source"], record["file"], record["line"], record["status"]) == (
        "notes",
        "notes.csv",
        2,
        "train",
    )
    assert record["uses"] == [{"tier": "tier1", "model": FINAL, "fate": "trained", "reason": None}]
    for query in (record["id"], record["id"][:8]):
        assert fates(unbroken, query) == {FINAL: "trained"}
    output = command(unbroken, "trace", "liver")[1]
    assert "notes.csv, line 2" in output
    assert f"tier1 ({FINAL}): trained on it" in output


def test_trace_tells_held_out_rejected_dropped_and_unknown_apart(unbroken):
    assert fates(unbroken, unbroken.jsonl("results/data/eval.jsonl")[0]["id"]) == {FINAL: "held_out"}
    [rejected] = answer(unbroken, "trace", "no answer at all")["records"]
    assert (rejected["status"], rejected["line"], rejected["reason"]) == ("rejected", 3, "empty answer")
    [dropped] = answer(unbroken, "trace", "far too long")["records"][0]["uses"]
    assert dropped["fate"] == "dropped"
    assert "max_seq_length" in dropped["reason"]
    assert answer(unbroken, "trace", "assistant")["records"] == []


def test_trace_knows_replaced_models_and_rows_that_a_capped_run_never_reached(next_week, earlier):
    assert fates(next_week, "the liver") == {earlier: "trained"}
    uses = [use for record in answer(next_week, "trace", "e")["records"] for use in record["uses"]]
    now = [use["fate"] for use in uses if use["model"] == FINAL]
    assert now.count("trained") == 3 * 2 * 2
    assert now.count("not_reached") == len(next_week.jsonl("results/data/train.jsonl")) - 12 - 1


def test_trace_shows_a_row_once_however_many_corpora_hold_it(next_week):
    output = command(next_week, "trace", "about the lung")[1]
    assert (output.count("notes.csv, line 5"), output.count(": in the training set")) == (1, 2)


def test_trace_does_not_answer_from_an_altered_store(built):
    flip_byte(*built.path.glob("results/store/train/*/trained_ids.txt"))
    status, output = command(built, "trace", "liver")
    assert status == 1
    assert "trained_ids.txt is missing or was altered" in output


def test_store_frees_only_what_nothing_rests_on_and_only_when_asked(next_week, unbroken, tmp_path):
    project = audited.copy(next_week, tmp_path / "project")
    assert {build["state"] for build in answer(project, "store")["builds"]} == {"in use"}

    # Last week's report was all that rested on last week's builds.
    shutil.rmtree(project / "results/tier1/eval")
    for stage in ("baseline", "predict"):
        (project / f"results/store/receipts/{stage}.tier1.json").unlink()
    unused = [build for build in answer(project, "store")["builds"] if build["state"] == "unused"]
    assert all((project / build["path"]).is_dir() for build in unused)
    assert "`tiertune store --free` deletes them" in command(project, "store")[1]

    with lock(project / "results/store/run.lock", wait=False):
        assert "A run is at work" in command(project, "store", "--free")[1]
    told = command(audited.copy(project, tmp_path / "twin"), "store", "--free")[1].splitlines()
    assert [line.split()[-2] for line in told if line.startswith("freed")] == [one["path"] for one in unused]
    assert answer(project, "store", "--free")["freed"] == unused
    assert (
        builds(project, "train").keys()
        == builds(next_week, "train").keys() - builds(unbroken, "train").keys()
    )
    assert command(project, "verify")[0] == 0
    assert "Nothing to be done" in project.snakemake(FINAL).stdout


def test_store_lets_go_of_a_tier_once_it_has_left_the_config_and_results(built):
    with built.config() as config:
        config["tiers"] = {"other": config["tiers"]["tier1"]}
    command(built, "store", "--free")
    assert command(built, "verify")[0] == 0
    assert builds(built, "train")

    shutil.rmtree(built / "results/tier1")
    assert command(built, "verify")[0] == 1
    command(built, "store", "--free")
    assert not builds(built, "train")
    assert command(built, "verify")[0] == 0


@pytest.fixture
def hub():
    """The one route of the Hub that resolves a revision."""
    commits = {
        "/api/models/lab/model/revision/main": "b" * 40,
        "/api/datasets/lab/rows/revision/v1": "d" * 40,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            commit = commits.get(self.path.partition("?")[0])
            self.send_response(200 if commit else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "lab/any", "sha": commit}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


def test_pins_move_only_when_told_to_and_all_or_none(hub, tmp_path):
    project = ProjectFolder(tmp_path)
    models = {"lab/model@main": "a" * 40, "lab/withdrawn@main": "e" * 40}
    pins = {"format_version": 1, "models": models, "datasets": {"lab/rows@v1": "c" * 40}}
    (project / "tiertune.lock").write_text(json.dumps(pins))

    failed = project.tiertune("update-pins", env=hub, check=False)
    assert "lab/withdrawn@main: the Hub answered 404" in failed.stderr
    assert "does not pin lab/other" in command(project, "update-pins", "lab/other")[1]
    assert project.json("tiertune.lock") == pins

    done = project.tiertune("update-pins", "lab/model", "lab/rows", env=hub)
    assert "lab/model@main: aaaaaaaaaaaa -> bbbbbbbbbbbb" in done.stdout
    assert project.json("tiertune.lock") == pins | {
        "models": models | {"lab/model@main": "b" * 40},
        "datasets": {"lab/rows@v1": "d" * 40},
    }
