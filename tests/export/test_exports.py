"""Both exports as stages of the workflow."""

import contextlib
import re
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import tiertune
from support.project import ProjectFolder
from tiertune.chain.plan import Plan
from tiertune.errors import UserError
from tiertune.jobs.export import Convert, Merge

GGUF, MERGED = "results/tier1/model.gguf", "results/tier1/merged"


def test_exports_are_checked_sealed_and_left_alone_once_built(exported):
    for report in (exported.json(f"{MERGED}/export.json"), exported.json(f"{GGUF}.json")):
        assert report["mean_divergence"] < report["tolerance"] == 1e-6
        assert report["same_first_choice"] == 1
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=exported / MERGED, check=True)
    assert {"train.tier1.json", "merge.tier1.json"} <= {
        path.name for path in (exported / MERGED / "provenance").iterdir()
    }
    assert "Nothing to be done" in exported.snakemake(MERGED, GGUF).stdout


def test_an_export_is_one_stage_on_the_terminal(exported):
    (exported / GGUF).unlink()
    shown = exported.snakemake(GGUF).stdout
    assert re.findall(r"^\[.*?\] [\w.]+", shown, re.MULTILINE) == ["[1/1] convert.tier1"]
    assert shown.count("reusing") == 1 and (exported / GGUF).is_file()


@pytest.mark.parametrize("name", [GGUF, f"{MERGED}/model.safetensors"])
def test_verify_names_an_altered_export(exported, name):
    target = name.removesuffix("/model.safetensors")
    exported.tiertune("verify", target)
    content = bytearray((exported / name).read_bytes())
    content[-1] ^= 1
    (exported / name).write_bytes(content)
    done = exported.tiertune("verify", target, check=False)
    assert done.returncode == 1
    assert name in done.stdout + done.stderr


def test_failed_gate_stops_the_exports_and_a_passed_one_lets_them_through(exported):
    shutil.rmtree(exported / MERGED)
    (exported / GGUF).unlink()
    with exported.config() as config:
        config["evaluation"] = {"max_generated_rows": 0, "gates": [{"metric": "loss", "at_most": 1e-6}]}
    with pytest.raises(SystemExit):
        exported.build(Convert)
    assert (exported / "results/tier1/eval/report.json").exists()

    by_hand = [sys.executable, tiertune.SNAKEFILE.parent / "scripts/merge.py", "tier1"]
    done = subprocess.run(by_hand, cwd=exported.path, capture_output=True, text=True)
    assert (done.returncode, "evaluation.gates" in done.stderr) == (1, True)
    assert not (exported / MERGED).exists()
    assert not (exported / GGUF).exists()

    with exported.config() as config:
        config["evaluation"]["gates"][0]["at_most"] = 100
    exported.build(Convert)
    assert (exported / MERGED / "provenance/gate.tier1.json").exists()
    assert len(list(exported.path.glob("results/store/merge/*/model.safetensors"))) == 1


def test_export_above_the_tolerance_is_not_published(exported, capfd):
    before = (exported / MERGED / "model.safetensors").read_bytes()
    with exported.config() as config:
        config["export"] = {"precision": "bf16", "tolerance": 1e-9}
    with pytest.raises(SystemExit):
        exported.build(Merge)
    assert "tolerance 1e-09" in capfd.readouterr().err
    assert (exported / MERGED / "model.safetensors").read_bytes() == before

    with exported.config() as config:
        del config["export"]["tolerance"]
    exported.build(Convert)
    assert 1e-9 < exported.json(f"{GGUF}.json")["mean_divergence"] < 0.01
    tensors = load_file(exported / MERGED / "model.safetensors")
    assert tensors["model.layers.0.mlp.up_proj.weight"].dtype == torch.bfloat16


def test_multimodal_qwen_keeps_its_tensor_names_and_files(tmp_path, tiny_qwen_multimodal):
    base = shutil.copytree(tiny_qwen_multimodal, tmp_path / "base")
    kept = {"preprocessor_config.json": "{}", "LICENSE": "Apache-2.0"}
    for name, text in (kept | {"stale.pth": "", "README.md": "The base"}).items():
        (base / name).write_text(text)
    project = ProjectFolder.create(tmp_path / "project", base, max_steps=2)
    project.build(Convert)

    before, after = (load_file(folder / "model.safetensors") for folder in (base, project / MERGED))
    assert after.keys() == before.keys()
    assert all(torch.equal(before[name], after[name]) for name in before if "visual" in name or "mtp" in name)
    assert {name: (project / MERGED / name).read_text() for name in kept} == kept
    assert not (project / MERGED / "stale.pth").exists()
    assert "NF4" in (project / MERGED / "README.md").read_text()


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("tiny_llama", {"method": "adalora", "num_epochs": 4}),
        ("tiny_llama", {"method": "lisa", "lisa_layers": 1, "max_steps": 2}),
        ("tiny_llama", {"task": "classification", "max_steps": 2}),
        ("tiny_qwen_multimodal", {"method": "full", "max_steps": 2}),
        ("tiny_mt5", {"task": "seq2seq", "method": "lora", "max_steps": 2}),
    ],
    ids=str,
)
def test_what_each_method_and_task_really_saves_can_be_merged(request, tmp_path, base, settings):
    base = request.getfixturevalue(base)
    project = ProjectFolder.create(tmp_path, base, **settings)
    project.build(Merge)
    before, after = (load_file(folder / "model.safetensors") for folder in (base, project / MERGED))
    assert any(not torch.equal(before[name], after[name]) for name in before)
    assert project.json(f"{MERGED}/export.json")["mean_divergence"] < 1e-6


def test_gguf_of_a_classifier_is_refused_before_anything_runs(project):
    project.set_tier(task="classification")
    with contextlib.chdir(project.path), pytest.raises(UserError, match="Build results/tier1/merged instead"):
        Plan().reason(project.job(Convert))
