import json

import pytest

from support import audited
from support.audited import FINAL, builds, command, flip_byte, lasting_bytes
from tiertune.jobs.training import Publish

WEIGHTS = f"{FINAL}/adapter_model.safetensors"


def test_builds_in_other_folders_zones_and_locales_are_identical(unbroken, elsewhere):
    assert {WEIGHTS, f"{FINAL}/adapter_config.json", "results/data/train.jsonl"} <= set(
        lasting_bytes(unbroken)
    )
    assert lasting_bytes(elsewhere) == lasting_bytes(unbroken)


def test_another_seed_gives_other_weights_from_the_same_corpus(built, unbroken):
    """Every row is pinned to its side of the split, so that the seed has only the training to change."""
    with built.config() as config:
        config["seed"] = 7
        config["data"]["sources"] = {
            side: {"path": str(unbroken / f"results/data/{side}.jsonl"), "split": side}
            for side in ("train", "eval")
        }
    built.build(Publish)
    assert builds(built, "train").keys() > builds(unbroken, "train").keys()
    report = audited.answer(built, "diff", unbroken / FINAL, FINAL)
    assert report["rows"] == {"added": [], "removed": [], "moved": []}
    assert (built / WEIGHTS).read_bytes() != (unbroken / WEIGHTS).read_bytes()


def test_reproduce_works_from_the_record_and_leaves_the_original_alone(next_week, tmp_path):
    project = audited.copy(next_week, tmp_path / "project")
    (project / "config.yaml").write_text("not: [the config")
    before = {path: path.stat().st_mtime_ns for path in project.path.rglob("*")}

    report = json.loads(
        project.tiertune("reproduce", FINAL, "--json", "--scratch", tmp_path / "again").stdout
    )
    assert (report["ok"], report["different"]) == (True, [])
    assert not any(report["changes"].values())
    assert {"curate.all/train.jsonl", "publish.tier1/adapter_model.safetensors"} <= set(report["identical"])
    assert (tmp_path / "again" / WEIGHTS).read_bytes() == (project / WEIGHTS).read_bytes()
    assert {path: path.stat().st_mtime_ns for path in project.path.rglob("*")} == before


def test_reproduce_fails_and_names_the_files_when_the_rebuild_differs(built, next_week, monkeypatch):
    def other_result(targets, *, folder, **_):
        audited.copy(next_week, folder.parent / "other").path.joinpath("results").rename(folder / "results")

    monkeypatch.setattr("tiertune.cli.audit.snakemake", other_result)
    status, output = command(built, "reproduce", FINAL, "--scratch", built.path.parent / "again")
    assert status == 1
    assert "DIFFERENT  publish.tier1/adapter_model.safetensors" in output
    assert "DIFFERENT  publish.tier1/tokenizer.json" not in output


@pytest.mark.parametrize("name", ["notes.csv", "model/model.safetensors", WEIGHTS])
def test_reproduce_refuses_an_input_or_a_model_that_has_changed(built, name):
    flip_byte(built / name)
    status, output = command(built, "reproduce", FINAL)
    assert status == 1
    assert f"Error: {name} " in output
