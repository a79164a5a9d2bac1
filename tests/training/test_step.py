"""Every way of computing a step gives the loss and gradients that transformers alone gives."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Gemma2Config, Gemma2ForCausalLM
from trl import SFTConfig, SFTTrainer

from support.models import tiny_model
from support.runs import on_two_ranks
from support.steps import (
    assert_same_step,
    checked,
    computed,
    plain_loss,
    reference,
    step_examples,
    taken_gradients,
)
from tiertune.errors import UserError
from tiertune.examples import IGNORED, Example
from tiertune.modeling import head, matmul
from tiertune.modeling.batches import under_budget
from tiertune.modeling.losses import score
from tiertune.modeling.nf4 import confirm_nf4, is_expanded
from tiertune.training.cpu import causal_blocks
from tiertune.training.cpu.prefix import shared_length
from tiertune.training.step import Stepper, enable_checkpointing

CAUSAL = ["llama", "qwen", "qwen_multimodal"]
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}


def chosen(loss, workers=2, **settings):
    stepper, check = checked(loss, workers, **settings)
    assert not check.turned_off
    return stepper


@pytest.mark.parametrize("kind", ["llama", "qwen", "mt5"])
@pytest.mark.parametrize(
    "how", [{"batch_size": 1}, {"batch_size": 4}, {"token_budget": 450}, {"workers": 2}], ids=str
)
def test_a_step_does_not_depend_on_its_micro_batches(kind, how):
    loss = plain_loss(kind)
    examples = step_examples(loss)
    assert_same_step(computed(Stepper(loss, **how), examples), reference(loss, examples))


@pytest.mark.system
def test_two_ranks_compute_the_step_that_one_does():
    assert on_two_ranks("support.steps").count("agrees on") == 6


@pytest.mark.parametrize("kind", CAUSAL)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_tuned_path_equals_plain_qlora(kind, checkpointing):
    plain, tuned = plain_loss(kind, method="qlora", fast_path=False), plain_loss(kind, method="qlora")
    assert is_expanded(tuned.model) and not is_expanded(plain.model)
    if checkpointing:
        enable_checkpointing(tuned.model)
    stepper = chosen(tuned)
    assert stepper.workers and stepper.loss.fused_head
    examples = step_examples(plain)
    assert_same_step(computed(stepper, examples), reference(plain, examples))


@pytest.mark.parametrize("kind", ["llama", "qwen"])
def test_the_chunked_head_gives_a_full_fine_tune_its_gradients(kind, monkeypatch):
    monkeypatch.setitem(head._CHUNK_ELEMENTS, "cpu", 1)
    loss = plain_loss(kind, method="full")
    examples = step_examples(loss)
    expected = reference(loss, examples)
    assert_same_step(computed(Stepper(loss.with_fused_head(), token_budget=450), examples), expected)
    assert_same_step(computed(chosen(loss), examples), expected)


@pytest.mark.parametrize("setting", ["use_dora", "use_rslora"])
def test_other_kinds_of_lora_keep_their_step_on_the_tuned_path(setting):
    loss = plain_loss("llama", method="qlora", **{setting: True})
    assert getattr(loss.model.peft_config["default"], setting)
    examples = step_examples(loss)
    expected = reference(loss, examples)
    assert_same_step(computed(chosen(loss), examples), expected)


def test_the_step_is_that_of_trls_trainer(tmp_path):
    loss = plain_loss("llama")
    examples = step_examples(loss)
    rows = [{"input_ids": each.input_ids.tolist(), "labels": each.labels.tolist()} for each in examples]
    trainer = SFTTrainer(
        copy.deepcopy(loss.model),
        SFTConfig(tmp_path, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to="none"),
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(tiny_model("llama")),
    )
    total = trainer.compute_loss(trainer.model.train(), trainer.data_collator(list(trainer.train_dataset)))
    total.backward()
    expected = total.item(), taken_gradients(replace(loss, model=trainer.model))
    assert_same_step(computed(chosen(loss), examples), expected)


@pytest.mark.parametrize("in_onednn", [False, True])
def test_either_matrix_library_gives_the_plain_step(in_onednn, monkeypatch):
    monkeypatch.setattr(matmul, "_prefers_onednn", lambda: in_onednn)
    loss = plain_loss("qwen", method="qlora")
    examples = step_examples(loss)
    expected = reference(loss, examples)
    assert_same_step(computed(chosen(loss), examples), expected)


def after_a_system_prompt(examples, length=70):
    prompt = np.random.default_rng(1).integers(3, 250, length, dtype=np.int32)
    return [
        replace(
            example,
            input_ids=np.r_[prompt, example.input_ids],
            labels=np.r_[np.full_like(prompt, IGNORED), example.labels],
            weights=np.r_[np.zeros(length, np.float32), example.weights],
        )
        for example in examples
    ]


def tokens_embedded(loss):
    counts = []
    loss.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize("longest_in_blocks", [1024, 100])
@pytest.mark.parametrize(
    "settings", [{"method": "qlora"}, {"method": "full"}, {"target_modules": ["q_proj"]}], ids=str
)
def test_a_shared_system_prompt_is_computed_once_for_the_same_step(settings, longest_in_blocks, monkeypatch):
    monkeypatch.setattr(causal_blocks, "_LONGEST_TOKENS", longest_in_blocks)
    loss = plain_loss("llama", **settings)
    examples = after_a_system_prompt(step_examples(loss))
    expected, stepper, counts = reference(loss, examples), chosen(loss), tokens_embedded(loss)
    assert_same_step(computed(stepper, examples), expected)
    assert sum(counts) == sum(len(example.input_ids) for example in examples) - 3 * 70


@pytest.mark.parametrize(("kind", "checkpointing"), [("qwen", False), ("llama", True)])
def test_without_a_plain_cache_each_example_computes_its_own_system_prompt(kind, checkpointing):
    loss = plain_loss(kind)
    if checkpointing:
        enable_checkpointing(loss.model)
    examples = after_a_system_prompt(step_examples(loss))
    expected, stepper = reference(loss, examples), chosen(loss)
    assert not stepper.shares_prefix
    assert_same_step(computed(stepper, examples), expected)


@pytest.mark.parametrize(
    ("family", "settings", "shares"),
    [
        ("qwen3", {"head_dim": 8}, True),
        ("gpt2", {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}, True),
        ("falcon", {"initializer_range": 0.1}, True),
        ("mistral", {"sliding_window": 100}, False),
        (
            "phi3",
            {"pad_token_id": 0, "original_max_position_embeddings": 100, "rope_parameters": LONGROPE},
            False,
        ),
    ],
)
def test_other_families_keep_their_step_after_a_system_prompt(family, settings, shares):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=256, num_hidden_layers=2, **sizes, **settings)
    loss = replace(plain_loss("llama"), model=AutoModelForCausalLM.from_config(config))
    examples = after_a_system_prompt(step_examples(loss))
    expected, (stepper, _) = reference(loss, examples), checked(loss)
    assert stepper.shares_prefix == shares
    assert_same_step(computed(stepper, examples), expected)


@pytest.mark.parametrize(
    ("rows", "first_trained", "expected"),
    [
        ([[1, 2, 3, 4, 5, 6], [1, 2, 9, 4, 5, 6]], 5, 2),
        ([[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 7]], 4, 3),
        ([[1, 2, 3], [1, 2, 3]], 1, 0),
        ([[1, 2, 3], [9, 2, 3]], 2, 0),
        ([], 1, 0),
    ],
)
def test_a_shared_prefix_ends_at_the_first_difference_or_prediction(rows, first_trained, expected):
    def example(ids):
        labels = np.where(np.arange(len(ids)) < first_trained, IGNORED, ids)
        return Example("", np.array(ids), labels, (labels != IGNORED).astype(np.float32))

    assert shared_length(list(map(example, rows))) == expected


def test_bf16_stays_close_to_fp32():
    exact, half = plain_loss("llama"), plain_loss("llama", precision="bf16")
    examples = step_examples(exact)
    stepper = chosen(half)
    assert stepper.loss.fused_head
    assert_same_step(computed(stepper, examples), reference(exact, examples), tolerance=0.1)


def test_a_model_that_caps_its_logits_keeps_its_own_head():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 8}
    model = Gemma2ForCausalLM(Gemma2Config(vocab_size=256, final_logit_softcapping=0.1, **sizes))
    assert not replace(plain_loss("llama"), model=model).with_fused_head().fused_head


@pytest.mark.parametrize("kind", ["llama", "qwen"])
def test_gradients_have_the_same_bytes_for_any_number_of_workers(kind):
    loss = plain_loss(kind)
    examples = after_a_system_prompt(step_examples(loss))
    one, three = (computed(chosen(loss, workers), examples) for workers in (1, 3))
    assert one[0] == three[0]
    assert all(torch.equal(gradient, three[1][name]) for name, gradient in one[1].items())


@pytest.mark.parametrize("fused", [False, True])
def test_loss_weights_multiply_each_tokens_gradient(fused):
    loss = plain_loss("llama")
    example = step_examples(loss)[1]
    example = replace(
        example, weights=example.weights * np.linspace(0.5, 3, len(example.weights), dtype=np.float32)
    )
    logits = loss.model(input_ids=torch.tensor(example.input_ids)[None].long()).logits[0, :-1]
    each = torch.nn.functional.cross_entropy(
        logits, torch.tensor(example.labels[1:]).long(), reduction="none"
    )
    ((each * torch.tensor(example.weights[1:])).sum() / example.trained_tokens).backward()
    expected = each.sum().item() / example.trained_tokens, taken_gradients(loss)
    assert_same_step(computed(Stepper(replace(loss, fused_head=fused)), [example]), expected)


def limit_memory(loss, fits):
    def hook(_, arguments):
        if not fits(arguments[0]):
            raise torch.OutOfMemoryError

    loss.model.get_input_embeddings().register_forward_pre_hook(hook)


def test_out_of_memory_repeats_the_same_step_in_smaller_passes():
    loss = plain_loss("llama")
    examples = step_examples(loss)
    expected = reference(loss, examples)
    limit_memory(loss, lambda ids: ids.numel() < 300 and loss.model.is_gradient_checkpointing)
    stepper = Stepper(loss, token_budget=10_000)
    assert_same_step(computed(stepper, examples), expected)
    assert stepper.token_budget < 300


def test_an_example_that_can_never_fit_is_an_error():
    loss = plain_loss("llama")
    limit_memory(loss, lambda ids: ids.numel() < 100)
    with pytest.raises(UserError, match="max_seq_length"):
        Stepper(loss, token_budget=10_000).gradients(step_examples(loss))


def test_scores_come_back_in_the_order_given():
    loss = plain_loss("qwen")
    examples = step_examples(loss)
    for example, found in zip(
        examples, score(loss.model, examples, loss.runtime, loss.encoding), strict=True
    ):
        assert found.loss_sum / found.trained_tokens == pytest.approx(reference(loss, [example])[0], rel=1e-5)


def test_a_base_that_is_not_4_bit_is_refused():
    with pytest.raises(UserError, match="NF4"):
        confirm_nf4(plain_loss("llama", method="full").model)


@pytest.mark.parametrize("packed", [False, True])
def test_batches_hold_each_example_once_and_keep_to_the_budget(packed):
    lengths = np.random.default_rng(0).integers(1, 500, 200).tolist()
    groups = under_budget(lengths, 600, packed=packed)
    assert sorted(position for group in groups for position in group) == list(range(200))
    assert len(groups) < 140
    for sizes in ([lengths[position] for position in group] for group in groups):
        assert (sum(sizes) if packed else max(sizes) * len(sizes)) <= 600
