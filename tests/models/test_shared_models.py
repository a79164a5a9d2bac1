"""The shared tiny models, each of which has an oddity of published ones."""

import runpy
import shutil
import sys
from contextlib import chdir
from unittest import mock

import pytest
import torch
from peft import AutoPeftModelForCausalLM, AutoPeftModelForSequenceClassification
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.project import ProjectFolder
from tiertune.examples import Examples, untrained_tokens
from tiertune.jobs.export import Merge
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train

QUESTION = "Which shelf holds box 3 ?"


@pytest.fixture(scope="module")
def models(tmp_path_factory, shared_cases):
    folder = tmp_path_factory.mktemp("models")
    with mock.patch.object(sys, "argv", ["", str(folder)]), torch.random.fork_rng():
        runpy.run_path(str(shared_cases / "tiny_models.py"))
    return folder


def shelves(tmp_path, model, answers=("Shelf north .",), **tier):
    rows = [
        {"prompt": f"Which shelf holds box {number} ?", "completion": answers[number % len(answers)]}
        for number in range(8)
    ]
    project = ProjectFolder.create(tmp_path / "project", model, rows, **tier)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    return project


def answer(model, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": QUESTION}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(
        **inputs, max_new_tokens=12, do_sample=False, eos_token_id=tokenizer.eos_token_id
    )
    return tokenizer.decode(written[0, inputs.input_ids.shape[1] :])


def assert_answers(project, expected):
    """Both the adapter, loaded as its card says, and the merged model."""
    final, merged = project.build(Publish), project.build(Merge)
    assert answer(AutoPeftModelForCausalLM.from_pretrained(final), final) == expected
    assert answer(AutoModelForCausalLM.from_pretrained(merged), merged) == expected


def test_a_renamed_tokenizer_keeps_its_spaces(tmp_path, models):
    project = shelves(tmp_path, models / "renamed_tokenizer", num_epochs=1)
    own = Tokenizer.from_file(str(models / "renamed_tokenizer/tokenizer.json"))
    text = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\nShelf north .<|im_end|>"
    expected = own.encode(text).ids
    assert AutoTokenizer.from_pretrained(models / "renamed_tokenizer").encode(text) != expected
    assert expected in [example.input_ids.tolist() for example in Examples(project.build(Encode) / "train")]
    for stage in (Publish, Merge):
        assert AutoTokenizer.from_pretrained(project.build(stage)).encode(text) == expected


def test_a_base_model_given_chatml_learns_to_stop(tmp_path, models):
    project = shelves(tmp_path, models / "base_chatml", chat_template="chatml", method="lora", num_epochs=25)
    assert untrained_tokens(project.build(Encode)) == [1, 2]
    assert_answers(project, "Shelf north .<|im_end|>")
    # Rows that stayed alike would share the probability among ten tokens.
    assert project.json(project.build(Train) / "run.json")["final_metrics"]["last_step_loss"] < 0.3


def test_only_an_adapter_is_due_again_for_untrained_markers(tmp_path, models, tiny_llama):
    def inputs(**tier):
        project.set_tier(**tier)
        project.build(Encode)
        with chdir(project.path):
            return {
                role
                for role in project.job(Train).inputs()
                if not role.startswith(("model/", "encode/train/"))
            }

    project = shelves(tmp_path, models / "base_chatml", chat_template="chatml")
    assert inputs(method="lora") == {"encode/encoding.json", "encode/untrained_tokens.json"}
    assert inputs(method="full") == inputs(method="lora", model=str(tiny_llama)) == {"encode/encoding.json"}
    written = project.json(project.build(Encode) / "encoding.json")
    assert written.keys() == {"task", "pad_token_id", "stop_token_ids", "classes", "format_version"}


@pytest.mark.parametrize("stored", ["bf16", "bin"])
@pytest.mark.parametrize("start", ["zero", "mean", "drifted", "short"])
def test_a_row_that_no_text_reached_is_found(tmp_path, tiny_llama, start, stored):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    tensors = {name: tensor.clone() for name, tensor in load_file(model / "model.safetensors").items()}
    head = tensors["lm_head.weight"]
    mean = (head.sum(0) - head[2]) / (len(head) - 1)
    head[2] = {"zero": 0, "mean": mean, "drifted": head[0] + head[5] / 50, "short": head[2] / 50}[start]
    (model / "model.safetensors").unlink()
    if stored == "bin":
        torch.save(tensors, model / "pytorch_model.bin")
    else:
        save_file({name: tensor.bfloat16() for name, tensor in tensors.items()}, model / "model.safetensors")
    assert untrained_tokens(shelves(tmp_path, model).build(Encode)) == ([] if start == "short" else [2])


def test_an_added_token_gets_a_row_and_is_learnt(tmp_path, models):
    project = shelves(tmp_path, models / "added_token", ["Shelf north-wing ."], method="lora", num_epochs=25)
    assert_answers(project, "Shelf north-wing .<|im_end|>")
    tokenizer = AutoTokenizer.from_pretrained(project.build(Merge))
    assert len(tokenizer) - 1 in Examples(project.build(Encode) / "train")[0].labels


def test_a_mixtures_experts_are_adapted_alike_on_any_number_of_threads(tmp_path, models):
    weights = []
    for threads in (1, 3):
        project = shelves(tmp_path / str(threads), models / "mixtral", threads=threads, num_epochs=15)
        weights.append((project.build(Publish) / "adapter_model.safetensors").read_bytes())
    assert weights[0] == weights[1]
    adapter = load_file(project.build(Publish) / "adapter_model.safetensors")
    experts = [tensor for name, tensor in adapter.items() if "experts" in name and "lora_B" in name]
    assert len(experts) == 4
    assert all(tensor.any() for tensor in experts)
    record = project.json(project.build(Publish) / "training_metadata.json")
    assert record["quantization"].endswith("for 11% of the layers' weights; the experts are not quantized")
    assert_answers(project, "Shelf north .<|im_end|>")


@pytest.mark.parametrize("name", ["distilbert", "roberta"])
def test_a_classifier_trains_under_the_default_method(tmp_path, models, name):
    project = shelves(tmp_path, models / name, ["north", "south"], task="classification", num_epochs=2)
    final = project.build(Publish)
    assert project.json(final / "training_metadata.json")["method"] == "qlora"
    model = AutoPeftModelForSequenceClassification.from_pretrained(final, num_labels=2)
    saved = load_file(final / "adapter_model.safetensors")
    head = {key: tensor for key, tensor in saved.items() if "classifier" in key}
    loaded = {key.replace(".modules_to_save.default", ""): value for key, value in model.state_dict().items()}
    assert len(head) == 4
    assert all(torch.equal(tensor, loaded[key]) for key, tensor in head.items())
    assert project.json(project.build(Merge) / "config.json")["id2label"] == {"0": "north", "1": "south"}


def test_robertas_stated_limit_works(tmp_path, models, capsys):
    project = shelves(tmp_path, models / "roberta", task="classification")
    project.write_rows({"prompt": f"{n} " + "Shelf south " * 30, "completion": "ab"[n % 2]} for n in range(8))
    with pytest.raises(SystemExit):
        project.build(Encode)
    assert "`max_seq_length` to 32 or less, and `overlong: cut`" in capsys.readouterr().err
    project.set_tier(max_seq_length=32, overlong="cut")
    assert Examples(project.build(Encode) / "train").longest() == 32
    project.build(Merge)
