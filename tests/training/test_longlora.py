"""LongLoRA: its attention, what it trains, and the positions that go wherever its model goes."""

import json
import shutil
from dataclasses import replace

import peft
import pytest
import torch
import transformers
from pydantic import ValidationError
from safetensors.torch import load_file

from support.models import tiny_model
from support.project import ProjectFolder, staging_rows
from support.replays import assert_each_point_leads_on
from support.runs import terminated_at
from support.steps import (
    assert_same_step,
    checked,
    computed,
    plain_loss,
    reference,
    step_examples,
    strategy_for,
)
from tiertune.config import Tier, load_config
from tiertune.errors import UserError
from tiertune.examples import Examples
from tiertune.files import read_jsonl
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train
from tiertune.modeling.architecture import read_config, unwrapped
from tiertune.training.methods import LongLora
from tiertune.training.step import enable_checkpointing

LONGEST, GROUP = 200, 50
# With their prompts: 7, 25, 26, 50, 51, 76 and 200 tokens.
AROUND_GROUPS = (2, 19, 19, 42, 42, 66, 189)


def papers_mask(length, heads):
    """The paper rolls half the heads by half a group. The half-group that wraps around is kept apart."""
    places = torch.arange(LONGEST)
    plain = places // GROUP
    rolled = plain.roll(GROUP // 2).masked_fill(places < GROUP // 2, -1)
    groups = torch.stack([plain if head < heads // 2 else rolled for head in range(heads)])
    seen = (groups[:, :, None] == groups[:, None]) & (places[:, None] >= places)
    return seen[None, :, :length, :length]


def under_a_mask(loss, examples):
    """transformers' own attention over each whole example."""
    heads = loss.model.config.num_attention_heads

    def masked(_, arguments, options):
        return arguments, options | {"attention_mask": papers_mask(options["input_ids"].shape[1], heads)}

    with loss.model.register_forward_pre_hook(masked, with_kwargs=True):
        return reference(loss, examples)


def shifted(loss):
    LongLora(loss.model, Tier(model="tiny", max_seq_length=LONGEST))
    return loss


@pytest.mark.parametrize(
    "settings",
    [{}, {"batching": "packed"}, {"batching": "padded"}, {"fast_path": False}, {"checkpointing": True}],
    ids=str,
)
def test_a_step_equals_the_plain_masked_computation(settings):
    loss, settings = plain_loss("llama", method="longlora"), dict(settings)
    examples = step_examples(loss, AROUND_GROUPS)
    expected, with_full_attention = under_a_mask(loss, examples), reference(loss, examples)
    if settings.pop("checkpointing", False):
        enable_checkpointing(loss.model)
    stepper, check = checked(shifted(loss), method="longlora", **settings)
    assert not check.turned_off
    assert_same_step(found := computed(stepper, examples), expected)
    with pytest.raises(AssertionError):
        assert_same_step(found, with_full_attention, tolerance=0.05)
    assert stepper.score(examples)["loss"] == pytest.approx(with_full_attention[0], rel=1e-5)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_each_family_attends_so_with_an_odd_number_of_heads(family):
    sizes = {"hidden_size": 72, "num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(family, vocab_size=256, num_hidden_layers=2, **sizes)
    loss = replace(plain_loss("llama"), model=transformers.AutoModelForCausalLM.from_config(config))
    examples = step_examples(loss, (190, 70))
    expected = under_a_mask(loss, examples)
    assert_same_step(computed(checked(shifted(loss), method="longlora")[0], examples), expected)


@torch.no_grad()
def test_changing_a_token_changes_no_earlier_logit():
    loss = shifted(plain_loss("llama", method="longlora"))
    strategy_for(loss, method="longlora")
    tokens = torch.randint(3, 250, (1, LONGEST), generator=torch.Generator().manual_seed(0))
    before = loss.model.train()(input_ids=tokens).logits[0]
    for place in range(LONGEST):
        after = loss.model(input_ids=tokens + (torch.arange(LONGEST) == place)).logits[0]
        assert torch.equal(after[:place], before[:place]) and not torch.equal(after[place], before[place])


def test_packed_examples_never_see_each_other():
    loss = shifted(plain_loss("llama", method="longlora"))
    packed = checked(loss, method="longlora", batching="packed")[0].loss
    first, second, third = step_examples(loss, (60, 130, 33))
    others = [replace(each, input_ids=each.input_ids[::-1]) for each in (first, third)]
    loss.model.train()
    before, after = (packed.per_token([a, second, b])[0][60:190] for a, b in ((first, third), others))
    assert torch.equal(before, after)


def test_embeddings_and_norms_are_trained_in_fp32():
    model = plain_loss("llama", method="longlora", precision="bf16").model
    trained = {name: each for name, each in unwrapped(model).named_parameters() if each.requires_grad}
    whole = {
        name.partition(".modules_to_save")[0].rpartition(".")[2] for name in trained if "lora_" not in name
    }
    assert whole == {"embed_tokens", "input_layernorm", "post_attention_layernorm", "norm"}
    assert {each.dtype for each in trained.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("qwen3_5", {}, "linear attention"),
        ("gpt2", {}, "its architecture is gpt2"),
        ("idefics3", {}, "its architecture is idefics3"),
        ("mistral", {"sliding_window": 4096}, "only the last 4096 tokens"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, r"already scaled \(yarn\)"),
    ],
)
def test_a_model_that_it_does_not_suit_is_refused_from_its_config(tmp_path, name, settings, named):
    transformers.AutoConfig.for_model(name, **settings).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"`method: longlora` does not suit theirs: .*{named}"):
        read_config(tmp_path, Tier(model="theirs", method="longlora", max_seq_length=8192))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"objective": "dpo"}, "`objective: dpo` would compare LongLoRA's"),
        ({"task": "seq2seq"}, "`method: longlora` needs `task: chat`"),
        ({"task": "classification"}, "`method: longlora` needs `task: chat`"),
        ({"backend": "unsloth"}, "`backend: unsloth` trains"),
        ({"sharding": "fsdp", "gpus": 2}, "`sharding: fsdp` needs `method: full`"),
    ],
)
def test_settings_that_it_does_not_suit_are_refused(settings, named):
    with pytest.raises(ValidationError, match=named):
        Tier(model="any", method="longlora", **settings)


def long_project(folder, tied, **settings):
    """Its model was made for 32 tokens, and its examples have about 100."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model("llama"))
    model.config.max_position_embeddings, model.config.tie_word_embeddings = 32, tied
    model.tie_weights()
    shutil.copytree(tiny_model("llama"), folder / "base")
    model.save_pretrained(folder / "base")
    rows = [
        row | {"prompt": f"tumour node {at} " * 12 + row["prompt"]} for at, row in enumerate(staging_rows())
    ]
    settings = {"method": "longlora", "max_seq_length": 120, "max_steps": 4, "replay_points": 2} | settings
    project = ProjectFolder.create(folder, folder / "base", rows, **settings)
    with project.config() as config:
        config["evaluation"] = {"max_new_tokens": 4}
    return project


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "untied"])
def trained(request, tmp_path_factory):
    project = long_project(tmp_path_factory.mktemp("longlora"), request.param)
    with terminated_at(1):
        project.build(Publish)
    project.build(Publish)
    return project


def held_out_loss(project, model):
    examples = list(Examples(project.build(Encode) / "eval"))
    loss = replace(plain_loss("llama"), model=model.requires_grad_())
    return reference(loss, examples)[0]


@torch.no_grad()
def test_the_merged_model_loads_in_transformers_at_the_longer_length_with_the_adapters_logits(trained):
    merged = transformers.AutoModelForCausalLM.from_pretrained(trained.build(Merge))
    assert merged.config.max_position_embeddings == 128
    assert transformers.AutoTokenizer.from_pretrained(trained.build(Merge)).model_max_length == 128
    assert merged.config.rope_parameters == {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}
    final, tokens = trained / "results/tier1/final", torch.arange(3, 131)[None]
    positions = json.loads((final / "positions.json").read_text())
    adapter = peft.AutoPeftModelForCausalLM.from_pretrained(final, **positions)
    torch.testing.assert_close(merged(tokens).logits, adapter(tokens).logits, atol=1e-4, rtol=0)
    unscaled = peft.AutoPeftModelForCausalLM.from_pretrained(final)
    assert (merged(tokens).logits - unscaled(tokens).logits).abs().max() > 0.1

    base = load_file(trained / "base/model.safetensors")
    moved = {
        name for name, each in merged.state_dict().items() if name in base and not each.equal(base[name])
    }
    assert moved == base.keys() - {"lm_head.weight"}
    assert trained.build(Convert).is_dir()


def test_the_report_has_the_tuned_model_at_scaled_positions_and_the_base_at_its_own(trained):
    report = json.loads((trained.build(Evaluate) / "report.json").read_text())
    for side, folder in {"base": trained / "base", "tuned": trained.build(Merge)}.items():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        assert report[side]["loss"] == pytest.approx(held_out_loss(trained, model), rel=1e-4)
    assert any("its own positions" in note for note in report["notes"])


def test_it_teaches_and_learns_at_its_positions(trained):
    """The teacher is the student's own start, so they differ only where groups replace full attention."""
    settings = {"objective": "distill", "teacher": "tier1", "learning_rate": 0, "threads": 1, "max_steps": 1}
    trained.set_tier("on_merged", start_from="results/tier1/merged", method="lora", **settings)
    trained.set_tier("in_groups", start_from="tier1", **settings)
    with_full_attention, in_groups = (
        next(read_jsonl(trained.build(Publish, name) / "metrics.jsonl"))["loss"]
        for name in ("on_merged", "in_groups")
    )
    assert abs(with_full_attention) < 1e-5 and in_groups > 1e-3


def test_the_resumed_run_is_replayed(trained):
    assert assert_each_point_leads_on(trained)["share"] == 1


@pytest.mark.parametrize("start", ["tier1", "copy"])
def test_a_later_tier_goes_on_at_the_same_positions(trained, start):
    shutil.copytree(trained / "results/tier1/final", trained / "copy", dirs_exist_ok=True)
    trained.set_tier("later", start_from=start, learning_rate=0, max_steps=1, threads=1)
    first, later = trained.build(Publish), trained.build(Publish, "later")
    for name in ("positions.json", "adapter_model.safetensors"):
        assert (later / name).read_bytes() == (first / name).read_bytes()


@pytest.mark.parametrize(
    ("first", "later", "named"),
    [
        ("longlora", {"max_seq_length": 512}, "`max_seq_length: 256`"),
        ("longlora", {"method": "lora"}, "`method: longlora`"),
        ("lora", {"method": "longlora"}, "`method: lora`"),
    ],
)
def test_an_adapter_is_not_continued_at_other_positions(project, first, later, named):
    project.set_tier(method=first)
    project.set_tier("later", start_from="tier1", **later)
    with pytest.raises(UserError, match=f"the adapter of tier1 has {named}"):
        load_config(project / "config.yaml")


@pytest.mark.parametrize(("method", "retrains"), [("longlora", True), ("lora", False)])
def test_another_max_seq_length_retrains_though_the_tokens_stay(project, method, retrains):
    def settings(length):
        project.set_tier(method=method, max_seq_length=length)
        return project.job(Train).keyed_settings()

    assert (settings(256) != settings(512)) == retrains


@pytest.mark.full
@pytest.mark.parametrize("tied", [True, False])
def test_new_tokens_are_learnt_in_bf16(tmp_path, tied):
    project = long_project(tmp_path, tied, precision="bf16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(project / "base")
    tokenizer.add_tokens(["Stage:"])
    tokenizer.save_pretrained(project / "base")
    project.build(Evaluate)
    head = transformers.AutoModelForCausalLM.from_pretrained(project.build(Merge)).lm_head.weight.float()
    assert len(head) == len(tokenizer) and (head[-1] - head[:-1].mean(0)).abs().max() > 0.01
    project.set_tier("later", start_from="tier1", max_steps=1)
    project.build(Publish, "later")
