import json
import shutil
from pathlib import Path

import pytest

from support.audited import FINAL, answer, builds, command, flip_byte
from support.project import ProjectFolder
from tiertune.files import files_under
from tiertune.jobs.training import Publish

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVES = sorted(FIXTURES.glob("results-*.tar.xz"))
PROJECTS = sorted(FIXTURES.glob("project-*.tar.xz"))
WEIGHTS = f"{FINAL}/adapter_model.safetensors"


def test_the_first_release_has_its_archive():
    assert "results-0.1.0.tar.xz" in [archive.name for archive in ARCHIVES]
    assert "project-0.1.0.tar.xz" in [archive.name for archive in PROJECTS]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_results_of_an_earlier_version_still_verify(archive, tmp_path, unbroken):
    shutil.unpack_archive(archive, tmp_path)
    report = answer(tmp_path, "verify", "--public-key", "signing.pub")
    assert report["faults"] == []
    # The archive leaves out the base model, for its size.
    assert {Path(entry["path"]).parts[0] for entry in report["unchecked"]} == {"model"}

    [record] = answer(tmp_path, "trace", "about the liver")["records"]
    assert (record["file"], record["line"], record["uses"][0]["model"]) == ("notes.csv", 2, FINAL)
    to_today = answer(tmp_path, "diff", FINAL, unbroken / FINAL)
    assert to_today["changes"]["config"] == {
        "tiers.tier1.lora_r": {"a": 1, "b": 32},
        "tiers.tier1.max_steps": {"a": 2, "b": None},
    }
    assert "adapter_model.safetensors" in to_today["changes"]["files"]
    assert to_today["rows"] == {"added": [], "removed": [], "moved": []}

    status, output = command(tmp_path, "replay", FINAL)
    assert status == 1 and "has no replay points" in output

    flip_byte(tmp_path / "notes.csv")
    assert [fault["path"] for fault in answer(tmp_path, "verify")["faults"]] == ["notes.csv"]


@pytest.fixture(params=PROJECTS, ids=lambda archive: archive.name)
def earlier(request, tmp_path):
    """tier1 is trained and tier2 was killed. The stray beside their model has been edited since."""
    shutil.unpack_archive(request.param, tmp_path / "project")
    (tmp_path / "project/model/notes.txt").write_text("Edited.")
    return ProjectFolder(tmp_path / "project")


def released_losses():
    """What the first release computes for tier2 with the right NF4 scales: on a CPU without AVX-512.

    Its archive was made with AVX-512, where bitsandbytes gave its rows of 16 values the wrong ones.
    """
    return json.loads((FIXTURES / "resumed-0.1.0-avx2.json").read_text())


def test_an_upgrade_retrains_nothing_and_resumes_the_checkpoint(earlier):
    trained, weights = builds(earlier, "train"), (earlier / WEIGHTS).read_bytes()
    [first_model] = (earlier / "results/store/publish").glob("*/")
    earlier.build(Publish)
    assert (builds(earlier, "train"), (earlier / WEIGHTS).read_bytes()) == (trained, weights)
    changes = answer(earlier, "diff", first_model, FINAL)
    assert not changes["changes"]["config"] and not any(changes["rows"].values())

    earlier.build(Publish, "tier2")
    assert earlier.json("results/tier2/final/training_metadata.json")["resumed_from_step"] >= 4
    resumed = [row["loss"] for row in earlier.jsonl("results/tier2/final/metrics.jsonl")]
    assert resumed == pytest.approx(released_losses(), abs=1e-4)

    first = earlier.json("results/tier2/final/training_metadata.json")["resumed_from_step"]
    status, output = command(earlier, "replay", "results/tier2/final", "--from-step", str(first))
    assert status == 0 and f"replay points only from step {first}," in output

    first_run, second_run = answer(earlier, "runs")["runs"]
    assert (first_run["tier"], second_run["tier"], first_run["published"]) == ("tier1", "tier2", [FINAL])
    assert "replay_points" not in first_run["settings"], "a setting that is newer than a run is no difference"

    assert answer(earlier, "verify")["faults"] == []
    uses = answer(earlier, "trace", "about the liver")["records"][0]["uses"]
    assert ("tier2", "trained") in [(use["tier"], use["fate"]) for use in uses]
    command(earlier, "store", "--free")
    assert builds(earlier, "train").items() > trained.items()
    flip_byte(earlier / "model/model.safetensors")
    assert [fault["path"] for fault in answer(earlier, "verify")["faults"]] == ["model/model.safetensors"]


def test_rows_are_forgotten_from_an_earlier_version_s_results(earlier):
    """tier1 stopped before the first of them, and learnt the second."""
    learnt = next(earlier.path.glob("results/store/train/*/trained_ids.txt")).read_text().split()[0]
    for query, kept in (("about the liver", True), (learnt, False)):
        assert command(earlier, "forget", query, "--yes")[0] == 0
        assert (earlier / WEIGHTS).exists() == any((earlier / "results").rglob("*.safetensors")) == kept
    earlier.build(Publish)
    left = b"".join(path.read_bytes() for path in files_under(earlier / "results").values())
    assert b"about the liver" not in left and learnt.encode() not in left
    assert answer(earlier, "verify", FINAL)["faults"] == []


def test_an_earlier_version_s_corpus_and_tokens_are_reproduced(earlier, rebuilding_here):
    """Its weights are not promised: a release may round differently, and the report then says so."""
    report = answer(earlier, "reproduce", FINAL)
    assert {"curate.all/train.jsonl", "encode.tier1/encoding.json"} <= set(report["identical"])
    rounded = ("adapter_model.safetensors", "metrics.jsonl")
    assert [name for name in report["different"] if not name.endswith(rounded)] == []
    assert report["ok"] == ("train.tier1/model/adapter_model.safetensors" in report["identical"])
    assert "fetch_model.tier1/model.json" in report["superseded"]
    assert not [name for name in report["superseded"] if name.endswith(rounded)]
    assert any("other code" in limit for limit in report["not_replayed"])
