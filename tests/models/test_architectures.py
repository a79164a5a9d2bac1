"""Many architectures through every stage, from a user's rows to a merged model."""

import re

import pytest
import torch
import transformers
from peft import PeftModel

from support.architectures import ARCHITECTURES, task_of, write_architecture
from support.project import ProjectFolder, staging_rows
from tiertune.examples import Examples
from tiertune.export.checkpoints import Checkpoint, write_checkpoint
from tiertune.jobs.export import Merge
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train

AUTO = {
    "chat": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "classification": transformers.AutoModelForSequenceClassification,
}
REFUSED = {
    "falcon": ("cannot quantize this model's FalconLinear layers. Set `method: lora`", {"method": "lora"}),
    "dbrx": ("takes no adapter. Set `method: full`", {"method": "full"}),
}
NEAR_TWINS = {
    *("mistral", "gemma", "olmo2", "smollm3", "stablelm", "starcoder2", "gptj", "mpt", "qwen2", "cohere"),
    *("olmoe", "qwen3_moe", "glm4_moe", "phimoe", "qwen3_next", "mamba2", "falcon_h1", "jamba"),
    *("mt5", "pegasus", "xlm-roberta", "mpnet", "distilbert"),
}
"""Of others in the sweep, and so left to the full one."""


def one_step_an_epoch(tmp_path, name, added_tokens=(), **tier):
    model = write_architecture(name, tmp_path / "model", added_tokens)
    whole = {"batch_size": 4, "gradient_accumulation": 1, "warmup_fraction": 0, "scheduler": "constant"}
    tier = whole | {"task": task_of(name), "learning_rate": 0.001} | tier
    project = ProjectFolder.create(tmp_path / "project", model, staging_rows(4), **tier)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    return project


@torch.no_grad()
def plain_loss(model, project, name):
    examples, total = Examples(project.build(Encode) / "train"), 0.0
    for example in examples:
        inputs, labels = (torch.tensor(array)[None].long() for array in (example.input_ids, example.labels))
        labels = labels[0] if task_of(name) == "classification" else labels
        total += model(input_ids=inputs, labels=labels).loss.item() * example.trained_tokens
    return total / examples.trained_tokens.sum()


def assert_merged_has_the_trained_loss(project, name):
    """A step's loss is that of the weights before it, which a run of one step less has merged."""
    project.set_tier(num_epochs=3)
    first, _, third = (row["loss"] for row in project.jsonl(project.build(Train) / "metrics.jsonl"))
    project.set_tier(num_epochs=2)
    merged, report = AUTO[task_of(name)].from_pretrained(project.build(Merge), output_loading_info=True)
    assert not report["missing_keys"]
    assert abs(plain_loss(merged, project, name) - third) < min(1e-4, abs(first - third) / 10)
    return third


def refusal(project, capsys):
    with pytest.raises(SystemExit):
        project.build(Merge)
    return capsys.readouterr().err.rpartition("Error: ")[2]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in NEAR_TWINS)) for name in ARCHITECTURES]
)
def test_an_architecture_trains_and_merges_with_its_own_loss_or_says_how_it_can(tmp_path, name, capsys):
    project = one_step_an_epoch(tmp_path, name)
    if name in REFUSED:
        message, advice = REFUSED[name]
        assert message in refusal(project, capsys)
        project.set_tier(**advice)
    assert_merged_has_the_trained_loss(project, name)

    base, merged = Checkpoint(tmp_path / "model"), Checkpoint(project.build(Merge))
    experts = [key for key in base if re.search("experts|(in|out)put_linear", key) and "bias" not in key]
    changed = [key for key in experts if not torch.equal(base[key], merged[key])]
    assert len(changed) > len(experts) / 2 or not experts  # No token may have reached some of them.


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("gemma3_text", "lora"),
        ("phi", "lora"),
        ("mixtral", "qlora"),
        ("llama", "full"),
        ("bart", "lora"),
        ("t5", "lora"),
        ("bert", "qlora"),
    ],
)
def test_tokens_beyond_the_embeddings_are_trained_and_merged(tmp_path, name, method):
    project = one_step_an_epoch(tmp_path, name, ["stage of", "Stage: "], method=method)
    loss = assert_merged_has_the_trained_loss(project, name)
    merged = AUTO[task_of(name)].from_pretrained(project.build(Merge))
    new = merged.get_input_embeddings().weight[-2:]
    assert (new[0] - new[1]).abs().max() > 1e-4, "both started as the mean"
    if method == "lora":
        base = AUTO[task_of(name)].from_pretrained(tmp_path / "model")
        base.resize_token_embeddings(merged.config.vocab_size)
        adapted = PeftModel.from_pretrained(base, project.build(Train) / "model")
        assert plain_loss(adapted, project, name) == pytest.approx(loss, abs=1e-4)


def test_an_output_layer_that_the_config_wrongly_calls_tied_survives_growth(tmp_path, capsys):
    project = one_step_an_epoch(tmp_path, "t5", ["Stage: "], method="lora")
    tensors = {name: tensor.clone() for name, tensor in Checkpoint(tmp_path / "model").items()}
    head = torch.randn_like(tensors["shared.weight"])
    write_checkpoint(tmp_path / "model", (tensors | {"lm_head.weight": head}).items())
    assert "Set `method: full`" in refusal(project, capsys)
    project.set_tier(method="full")
    assert_merged_has_the_trained_loss(project, "t5")
    assert torch.allclose(Checkpoint(project.build(Merge))["lm_head.weight"][:-1], head, atol=0.01)


def test_the_classic_target_names_reach_a_mixtures_experts(tmp_path):
    classic = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    project = one_step_an_epoch(tmp_path, "qwen3_moe", target_modules=classic, lora_dropout=0.1)
    config = project.json(project.build(Train) / "model/adapter_config.json")
    assert {name.rpartition(".")[2] for name in config["target_parameters"]} == {"gate_up_proj", "down_proj"}
    assert "but the experts" in (project / "results/logs/train.tier1.log").read_text()


def test_adalora_is_refused_for_experts(tmp_path, capsys):
    assert "Set `method: lora`" in refusal(one_step_an_epoch(tmp_path, "mixtral", method="adalora"), capsys)


@pytest.mark.parametrize("task", ["chat", "seq2seq"])
def test_a_model_that_reads_both_ways_is_never_taught_to_write(tmp_path, task, capsys):
    assert "Set `task: classification`" in refusal(one_step_an_epoch(tmp_path, "roberta", task=task), capsys)
