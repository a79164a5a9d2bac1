"""Ranks that share examples take one rank's step, in a part of its memory."""

import json

import pytest
import transformers
from pydantic import ValidationError

from support.project import QUICK_TIER, ProjectFolder
from support.replays import replayed
from support.runs import on_ranks, resumed_from_step, training
from tiertune.config import Tier
from tiertune.files import read_jsonl
from tiertune.jobs.scores import Score
from tiertune.jobs.training import Publish
from tiertune.modeling.architecture import skeleton
from tiertune.modeling.device import choose_runtime
from tiertune.training.memory import Footprint
from tiertune.training.preflight import check_tier


@pytest.fixture(scope="module")
def two_ranks():
    return json.loads(on_ranks("support.sharing", 2))


def assert_one_ranks_steps(ranks):
    for found in ranks:
        for name, apart in found["steps"].items():
            assert apart["gradient"] < 2e-4 and apart["loss"] < 1e-5 and apart.get("held_out", 0) < 1e-5, name


@pytest.mark.system
@pytest.mark.xdist_group("two ranks")
def test_two_ranks_give_one_ranks_loss_and_gradients(two_ranks):
    assert_one_ranks_steps(two_ranks)


@pytest.mark.full
def test_two_pairs_of_ranks_give_them_too():
    assert_one_ranks_steps(json.loads(on_ranks("support.sharing", 4)))


@pytest.mark.system
@pytest.mark.xdist_group("two ranks")
def test_a_broken_exchange_gives_other_gradients_and_the_opening_check_refuses_it(two_ranks):
    for found in (fault for rank in two_ranks for fault in rank["faults"]):
        assert found["gradient"] > 0.1
        assert "`sequence_parallel` would train tiny wrongly" in found["refusal"]


@pytest.mark.system
def test_each_rank_needs_at_most_65_percent_of_the_activation_memory():
    ranks = json.loads(on_ranks("support.sharing", 2, "memory"))
    shares = [share for rank in ranks for share in rank.values()]
    assert len(shares) == 8 and all(0.4 < share <= 0.65 for share in shares), ranks


@pytest.mark.system
def test_a_killed_run_resumes_to_the_same_bytes_and_is_replayed(tmp_path, tiny_qwen):
    settings = {"gpus": 2, "sequence_parallel": 2, "save_steps": 2, "num_epochs": 3, "lora_dropout": 0.1}
    project = ProjectFolder.create(tmp_path, tiny_qwen, gradient_checkpointing=True, **settings)
    with training(project, project.snakemake_command("results/tier1/final")):
        pass
    project.build(Publish)
    assert 0 < resumed_from_step(project) < 12
    [strategy] = project.json("results/tier1/final/training_metadata.json")["strategies"]
    assert strategy["batching"] == "packed examples split over 2 ranks"
    # From the base model, and so the run as it would have gone unbroken.
    assert replayed(project, "--steps", "1000")["share"] == 1


@pytest.mark.system
def test_a_later_tier_learns_preferences_as_it_does_on_one_rank(tmp_path, tiny_llama):
    rows = [{"prompt": f"Case {number}?", "chosen": "Yes, it is.", "rejected": "No."} for number in range(20)]
    project = ProjectFolder.create(tmp_path, tiny_llama, rows, max_steps=2)
    later = QUICK_TIER | {"start_from": "tier1", "objective": "dpo", "eval_each_epoch": True}
    project.set_tier("alone", **later)
    project.set_tier("shared", gpus=2, sequence_parallel=2, **later)
    alone, shared = (
        read_jsonl(project.build(Publish, name) / "metrics.jsonl") for name in ("alone", "shared")
    )
    compared = set()
    for ours, expected in zip(shared, alone, strict=True):
        for name in expected.keys() & {"loss", "grad_norm", "eval_loss"}:
            assert ours[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-5)
            compared.add(name)
    assert len(compared) == 3


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"gpus": 3}, "a multiple of 2"),
        ({"task": "seq2seq"}, "`task: seq2seq`"),
        ({"task": "classification"}, "`task: classification`"),
        ({"backend": "unsloth"}, "`backend: unsloth`"),
        ({"method": "full", "sharding": "fsdp"}, "`sharding: fsdp`"),
        ({"batching": "padded"}, "`batching: padded`"),
        ({"fast_path": False}, "`fast_path: false`"),
    ],
)
def test_settings_that_rule_it_out_are_named(settings, named):
    with pytest.raises(ValidationError, match=named):
        Tier(**{"model": "any", "gpus": 2, "sequence_parallel": 2} | settings)


def faults(folder, longest=128, **settings):
    tier = Tier(model=str(folder), method="lora", **settings)
    found = check_tier(tier, skeleton(folder, tier), choose_runtime(tier), longest, None)
    return " ".join(finding.message for finding in found if not finding.ok)


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("lfm2", {}, "its architecture is lfm2"),
        ("mistral", {"sliding_window": 1024}, "needs a mask"),
        ("qwen3_5_text", {"linear_num_key_heads": 2}, "a layer has only 2"),
        ("llama", {"num_attention_heads": 2}, "a layer has only 2"),
        (
            "llama",
            {"max_position_embeddings": 512, "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
            "depend on the length",
        ),
    ],
)
def test_a_model_that_it_does_not_suit_is_refused_from_its_config(tmp_path, name, settings, named):
    transformers.AutoConfig.for_model(name, num_hidden_layers=4, **settings).save_pretrained(tmp_path)
    assert named in faults(tmp_path, gpus=4, sequence_parallel=4)
    assert "sequence_parallel" not in faults(tmp_path)


def test_such_a_model_is_refused_before_a_reference_is_scored(tmp_path, tiny_qwen, capsys):
    rows = [{"prompt": f"Case {number}?", "chosen": "Yes.", "rejected": "No."} for number in range(20)]
    project = ProjectFolder.create(tmp_path, tiny_qwen, rows, objective="dpo", gpus=4, sequence_parallel=4)
    with pytest.raises(SystemExit):
        project.build(Score)
    assert "`sequence_parallel: 4` does not suit" in capsys.readouterr().err


def test_it_is_suggested_where_it_would_make_an_example_fit(tiny_llama, monkeypatch):
    tier = Tier(model=str(tiny_llama), method="lora")
    footprint = Footprint.of(skeleton(tiny_llama, tier), tier, choose_runtime(tier))
    monkeypatch.setenv("TIERTUNE_MEMORY_BYTES", str(footprint.least(10_000)))
    assert not faults(tiny_llama, 10_000)
    assert "`gpus: 3` and `sequence_parallel: 3`" in faults(tiny_llama, 22_000)
    assert "Memory" in faults(tiny_llama, 22_000, nodes=2, sequence_parallel=2)
    assert not faults(tiny_llama, 22_000, nodes=3, sequence_parallel=3)
    # The model has 4 heads.
    assert "Memory" in (too_long := faults(tiny_llama, 50_000)) and "sequence_parallel" not in too_long
    monkeypatch.setenv("TIERTUNE_MEMORY_BYTES", str(footprint.resident - 1))
    assert "Memory" in (too_large := faults(tiny_llama)) and "sequence_parallel" not in too_large
