"""Fetching a base model, and knowing beforehand whether it can be trained here."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3_5Config

from support.audited import builds, command
from support.corpora import refusal
from support.model_hub import REPOSITORY, serving
from tiertune.config import Tier
from tiertune.jobs.models import FetchModel
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.modeling.architecture import skeleton
from tiertune.modeling.device import Runtime
from tiertune.training.diagnosis import duration
from tiertune.training.memory import Footprint, MemoryPlan

FETCHED = "results/store/receipts/fetch_model.tier1.json"
TOKEN = "hf_" + "secret" * 5
QWEN_9B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 16,
    "linear_num_value_heads": 32,
}
QWEN_27B = {
    "num_hidden_layers": 64,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_attention_heads": 24,
    "linear_num_value_heads": 48,
}


def hub_variables(url, project):
    return {
        "HF_ENDPOINT": url,
        "HF_HOME": str(project / "cache"),
        "HF_HUB_CACHE": str(project / "cache/hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
    }


def qwen_config(folder, sizes):
    shared = {"vocab_size": 248_320, "num_key_value_heads": 4, "head_dim": 256, "linear_num_key_heads": 16}
    Qwen3_5Config(text_config=shared | sizes).save_pretrained(folder)
    return folder


def the_error(done):
    assert done.returncode and "Traceback" not in done.stdout
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("Error: ")]
    return line


@pytest.mark.system
def test_a_hub_model_is_pinned_and_the_token_is_sent_but_never_written(project, tiny_llama, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    project.set_tier(model=REPOSITORY, max_steps=1)
    (project / ".env").write_text(f"HF_TOKEN={TOKEN}\nLOG_LEVEL=debug\n")
    with serving(tiny_llama) as hub:
        variables = hub_variables(hub.url, project)
        shown = project.snakemake("results/tier1/final", env=variables).stdout
        assert hub.credentials == {f"Bearer {TOKEN}"}

        # On a replacement machine the cache is empty, and the branch has moved on.
        hub.main = "b" * 40
        shutil.rmtree(project / "cache")
        fetched = builds(project, "fetch_model")
        project.snakemake(FETCHED, env=variables)
    assert "Nothing to be done" in project.snakemake("results/tier1/final", env=variables).stdout
    assert builds(project, "fetch_model") == fetched
    assert [path.name for path in (project / "cache").glob("hub/*/snapshots/*")] == ["a" * 40]
    adapter = project.json("results/tier1/final/adapter_config.json")
    assert (adapter["base_model_name_or_path"], adapter["revision"]) == (REPOSITORY, "a" * 40)
    written = [path for path in project.path.rglob("*") if path.is_file() and path.name != ".env"]
    assert TOKEN not in shown and not [path for path in written if TOKEN.encode() in path.read_bytes()]


def test_a_pinned_model_in_the_cache_needs_no_hub(project, tiny_llama):
    project.set_tier(model=REPOSITORY)
    with serving(tiny_llama) as hub:
        variables = hub_variables(hub.url, project) | {"TIERTUNE_FETCH_ONLY": "1"}
        project.snakemake(FETCHED, env=variables)
    online = project.json(FETCHED)["request"]
    shutil.rmtree(project / "results")
    assert "cached commit" in project.snakemake(FETCHED, env=variables).stdout
    assert project.json(FETCHED)["request"] == online


def test_an_unknown_model_is_named(project, tiny_llama):
    project.set_tier(model="tests/misspelt")
    with serving(tiny_llama) as hub:
        done = project.snakemake(FETCHED, env=hub_variables(hub.url, project), check=False)
    assert "'tests/misspelt' is neither a folder nor on the Hub" in the_error(done)


def test_an_unreachable_hub_is_named(project, tiny_llama, monkeypatch, capsys):
    project.set_tier(model=REPOSITORY)
    with serving(tiny_llama) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda _: None)
    said = refusal(capsys, project.build, FetchModel)
    assert "Trying again" in said and f"from the Hub at {hub.url}" in said.splitlines()[-1]


def test_a_model_too_large_is_refused_before_its_weights_are_downloaded(project, tmp_path):
    # Wide enough for no machine that runs these tests to hold it.
    folder = qwen_config(tmp_path / "huge", QWEN_27B | {"intermediate_size": 17408 * 1000})
    (folder / "model.safetensors").write_bytes(b"weights")
    project.set_tier(model=REPOSITORY)
    with serving(folder) as hub:
        done = project.snakemake(FETCHED, env=hub_variables(hub.url, project), check=False)
    assert "needs at least" in the_error(done)
    assert hub.downloaded == ["config.json"]


@pytest.mark.parametrize(
    ("sizes", "rank", "lora_parameters", "fits_16_gb"),
    [(QWEN_9B, 16, 43_278_336, True), (QWEN_27B, 32, 233_455_616, False)],
)
def test_the_estimate_for_the_production_models(
    tmp_path, monkeypatch, sizes, rank, lora_parameters, fits_16_gb
):
    tier = Tier(model=str(qwen_config(tmp_path, sizes)), lora_r=rank, optimizer="adamw_8bit")
    shapes, gpu = skeleton(tmp_path, tier), Runtime(torch.device("cuda"), "bf16", "unsloth", 1)

    def footprint(gigabytes):
        monkeypatch.setattr(Runtime, "memory_bytes", gigabytes * 10**9)
        return Footprint.of(shapes, tier, gpu)

    assert footprint(16).trained_parameters == lora_parameters
    assert (footprint(16).least(2048) < 16e9) == fits_16_gb
    assert footprint(192).resident > 2 * shapes.num_parameters() > footprint(16).resident, "NF4 is expanded"
    for gigabytes, checkpointing in ((192, False), (24, True)):
        assert MemoryPlan.choose(footprint(gigabytes), tier, gpu, 2048).checkpointing == checkpointing


def test_doctor_gives_a_time_in_the_unit_that_suits_it():
    said = list(map(duration, (3, 60, 100, 5000, 5400, 4e6)))
    assert said == [
        "under a minute",
        "about a minute",
        "2 minutes",
        "83 minutes",
        "1.5 hours",
        "1,111.1 hours",
    ]


def test_doctor_counts_the_work_that_training_then_does(project):
    project.set_tier(max_steps=6)
    project.build(Encode)
    status, shown = command(project, "doctor", "--tokens_per_second", "0.1", "--hourly_price", "2")
    assert status == 0, shown
    project.build(Publish)
    tokens = sum(row["tokens"] for row in project.jsonl(project.build(Train) / "timings.jsonl"))
    trained = project.json("results/tier1/final/training_metadata.json")["trained_tokens"]
    assert f"6 steps over {tokens:,} tokens, of which {trained} are trained on" in shown
    assert f"{tokens / 360:.1f} hours" in shown and f"Cost: {tokens / 180:.2f} at 2 an hour" in shown

    project.set_tier(optimizer="paged_adamw_8bit")
    status, shown = command(project, "doctor")
    assert status == 1 and "FAIL  `optimizer" in shown and "GFLOP/s just measured" in shown


def spoil_config(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    (folder / "own.py").write_text("raise SystemExit('remote code ran')")


def lose_a_tensor(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    del tensors["model.norm.weight"]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (spoil_config, "trust_remote_code"),
        (lose_a_tensor, "model.norm.weight"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut off"), "cannot be read"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json"),
    ],
)
def test_a_model_that_cannot_be_trusted_or_read_is_refused(
    project, tiny_llama, tmp_path, capsys, spoil, named
):
    spoil(shutil.copytree(tiny_llama, tmp_path / "model"))
    project.set_tier(model=str(tmp_path / "model"))
    with pytest.raises(SystemExit, match="1"):
        project.build(Publish)
    assert named in capsys.readouterr().err
