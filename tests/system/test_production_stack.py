"""The oncoagent recipe on the Python and torch of AMD's image, which are older than the tests' own."""

import os
import re
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from support.image import run
from support.project import CHECKOUT, ProjectFolder

pytestmark = pytest.mark.system

RANKS = {"tier1": 1, "tier2": 2}
STEPS = 3


@pytest.fixture(scope="module")
def python():
    if not os.environ.get("TIERTUNE_IMAGE_PYTHON"):
        pytest.skip("TIERTUNE_IMAGE_PYTHON does not name a Python 3.12 with torch 2.10 and envs/rocm.txt")
    return os.environ["TIERTUNE_IMAGE_PYTHON"]


def recipe(data, model):
    """Its own, but for what needs the Hub or a GPU's time: the sources, the model and the sizes."""
    config = yaml.safe_load((CHECKOUT / "recipes/oncoagent.yaml").read_bytes())
    pubmedqa = yaml.safe_load((CHECKOUT / "recipes/pubmedqa.yaml").read_bytes())["data"]["sources"][
        "pubmedqa"
    ]
    abstracts = {"path": str(data / "pubmedqa_labeled.json")}
    test_ids = {"path": str(data / "pubmedqa_test_labels.json")}
    medquad = {"path": str(data / "medquad_cancer.csv"), "prompt": "{question}", "response": "{answer}"}
    config["data"]["sources"] = {
        "pubmedqa": abstracts
        | {"keywords": "oncology"}
        | {key: pubmedqa[key] for key in ("prompt", "response")},
        "medquad": medquad | {"group_by": "focus"},
    }
    config["data"]["benchmarks"] = {
        "pubmedqa_test": abstracts | {"prompt": "{QUESTION}", "eval_ids": test_ids}
    }
    for name, tier in config["tiers"].items():
        tier |= {"model": str(model), "gpus": RANKS[name], "batching": "packed", "max_steps": STEPS}
    config["evaluation"] |= {
        "max_scored_rows": 4,
        "max_generated_rows": 2,
        "max_new_tokens": 4,
        "benchmarks": [],
    }
    del config["container"]
    return config


def test_the_recipe_runs_packed_from_real_files_to_reports_and_merged_models(
    python, shared_data, tiny_qwen_multimodal, tmp_path
):
    project = ProjectFolder(tmp_path)
    project.write_config(recipe(shared_data, tiny_qwen_multimodal))
    targets = ["results/report.html", *(f"results/{name}/merged" for name in RANKS)]
    command = [python, *project.snakemake_command(*targets)[1:]]
    # conda's torch needs conda's C++ library, and a wheel that is imported first would load the system's.
    preload = " ".join(map(str, Path(python).parents[1].glob("lib/libstdc++.so.6")))
    run(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(CHECKOUT / "src"), "LD_PRELOAD": preload})

    image = re.search(r"_py(3\.\d+)_pytorch_release_([\d.]+)@", (CHECKOUT / "Dockerfile.rocm").read_text())
    for path in tmp_path.glob("results/store/*/*/provenance.json"):
        for stretch in project.json(path)["predicate"]["buildDefinition"]["internalParameters"]["stretches"]:
            assert stretch["packages"]["python"].startswith(f"{image[1]}.")
            assert stretch["packages"]["torch"].startswith(image[2])
    assert project.json("results/data/summary.json")["read"] == 1000 + 729

    base, first_steps = load_file(tiny_qwen_multimodal / "model.safetensors"), []
    for name, ranks in RANKS.items():
        record = project.json(f"results/{name}/final/training_metadata.json")
        assert (record["ranks"], record["steps"], record["precision"]) == (ranks, STEPS, "bf16")
        assert "packed" in record["strategies"][0]["batching"]
        assert 0 <= record["opening_check"]["gradient_error"] <= record["opening_check"]["tolerance"] < 0.5
        assert record["kernels"]
        first_steps.append(project.jsonl(f"results/{name}/final/metrics.jsonl")[0])

        report = project.json(f"results/{name}/eval/report.json")
        assert 0 < report["tuned"]["loss"] < report["base"]["loss"]
        merged = {}
        for shard in (project / f"results/{name}/merged").glob("*.safetensors"):
            merged |= load_file(shard)
        changed = {key for key in base if not torch.equal(merged[key], base[key].to(merged[key].dtype))}
        assert any("linear_attn" in key for key in changed) and all(
            "language_model" in key for key in changed
        )

    # Both tiers take 16 examples a step, and a new adapter adds nothing, so the ranks are all that differs.
    one, two = first_steps
    assert two["trained_tokens"] == one["trained_tokens"]
    assert two["loss"] == pytest.approx(one["loss"], rel=1e-3)
