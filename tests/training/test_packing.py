"""Packed examples give the plain step, and the opening check turns off whatever does not."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from support.models import tiny_model
from support.steps import (
    assert_same_step,
    checked,
    computed,
    plain_loss,
    reference,
    step_examples,
    strategy_for,
    with_long_memory,
)
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import IGNORED, Example
from tiertune.modeling import delta_rule
from tiertune.modeling.generation import generate
from tiertune.modeling.kernels import PLAIN, Kernels, fastest_kernels, kernels_in_use, use_kernels
from tiertune.objectives import objective_for
from tiertune.training import attention
from tiertune.training.cpu import fused
from tiertune.training.step import enable_checkpointing

# With their prompts: 7, 63, 64, 65, 128 and 201 tokens.
AROUND_64 = (2, 57, 57, 57, 119, 191)
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
EXPERTS = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.5}


def family(name, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **{"vocab_size": 256, "num_hidden_layers": 2} | SIZES | settings)
    return replace(plain_loss("llama"), model=AutoModelForCausalLM.from_config(config))


@pytest.mark.parametrize("kind", ["llama", "qwen", "qwen_multimodal"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_whole_step_packed_in_one_pass_equals_the_plain_step(kind, checkpointing):
    loss = with_long_memory(plain_loss(kind, method="qlora"))
    examples = step_examples(loss, AROUND_64)
    expected = reference(loss, examples)
    if checkpointing:
        enable_checkpointing(loss.model)
    stepper, check = checked(loss, batching="packed")
    assert check.gradient_error < 1e-4 and not check.turned_off
    shapes = []
    loss.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: shapes.append(ids[0].shape))
    assert_same_step(computed(stepper, examples), expected)
    assert shapes == [(1, 528)]


@pytest.mark.parametrize("batching", ["padded", "per_example"])
@pytest.mark.parametrize("fast_path", [True, False])
def test_the_other_ways_of_batching_give_that_step_too(batching, fast_path):
    loss = with_long_memory(plain_loss("qwen", method="full"))
    examples = step_examples(loss, AROUND_64)
    expected, (stepper, _) = reference(loss, examples), checked(loss, batching=batching, fast_path=fast_path)
    assert (stepper.batch_size > 1 or bool(stepper.token_budget)) == (batching == "padded")
    assert_same_step(computed(stepper, examples), expected)


def test_packed_attention_sees_one_example_at_a_time_and_no_mask(monkeypatch):
    loss, calls = plain_loss("qwen", precision="bf16"), []
    stepper, _ = checked(loss, batching="packed")
    attend = torch.nn.functional.scaled_dot_product_attention

    def watched(query, *operands, attn_mask, **options):
        calls.append((query.shape[2], attn_mask))
        return attend(query, *operands, attn_mask=attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    stepper.gradients(step_examples(loss, AROUND_64))
    assert calls == [(length, None) for length in (201, 128, 65, 64, 63, 7)]


def without_the_convolutions_mask(monkeypatch):
    sound = delta_rule.shifted_convolution
    monkeypatch.setattr(
        delta_rule, "shifted_convolution", lambda inputs, weight, _: sound(inputs, weight, None)
    )


def without_the_states_reset(monkeypatch):
    sound = delta_rule.in_torch
    monkeypatch.setattr(delta_rule, "in_torch", lambda operands, _, *rest: sound(operands, None, *rest))


def with_attention_over_the_row(monkeypatch):
    from transformers import AttentionInterface

    for name in ("per_example", "per_example_blocks"):
        monkeypatch.setitem(AttentionInterface._global_mapping, name, attention.sdpa_attention_forward)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "spoil", [without_the_convolutions_mask, without_the_states_reset, with_attention_over_the_row]
)
def test_the_opening_check_turns_leaky_packing_off_loudly(spoil, precision, monkeypatch, caplog):
    # Dropout rules out the CPU's workers, so that `auto` tries what it would on a GPU.
    sound, loss = (
        with_long_memory(plain_loss("qwen", precision=precision, lora_dropout=0.1)) for _ in range(2)
    )
    assert checked(sound)[0].loss.packed
    spoil(monkeypatch)
    monkeypatch.setattr(logging.getLogger("tiertune"), "propagate", True)
    stepper, check = checked(loss)
    assert list(check.turned_off) == ["packed"] and "`packed` is turned off" in caplog.text
    assert not stepper.loss.packed and stepper.loss.fused_head and check.gradient_error <= check.tolerance
    with pytest.raises(UserError, match="`batching: packed` would train tiny wrongly"):
        checked(loss, batching="packed")


def test_a_leak_too_faint_for_the_gradients_tolerance_is_still_found(monkeypatch):
    sound = delta_rule.shifted_convolution

    def faint(inputs, weight, positions):
        return sound(inputs, weight, positions).lerp(sound(inputs, weight, None), 1e-5)

    monkeypatch.setattr(delta_rule, "shifted_convolution", faint)
    _, check = checked(with_long_memory(plain_loss("qwen", lora_dropout=0.1)))
    assert "neighbour" in check.turned_off["packed"]


def test_a_fault_that_shows_only_in_training_and_only_once_the_adapter_has_moved_is_found(monkeypatch):
    def blind_to_the_first_factor(layer, inputs):
        down = layer.lora_A["default"](inputs)
        down = down.detach() if layer.training else down
        return layer.base_layer(inputs) + layer.lora_B["default"](down) * layer.scaling["default"]

    loss = plain_loss("llama")
    for name, parameter in loss.model.named_parameters():
        if "lora_B" in name:
            parameter.data.zero_()
    monkeypatch.setattr(fused, "_lora", blind_to_the_first_factor)
    stepper, check = checked(loss)
    assert list(check.turned_off) == ["fused_lora"] and stepper.workers


@pytest.mark.parametrize("kind", ["qwen", "mt5"])
def test_the_opening_check_leaves_weights_and_dropout_as_they_were(kind):
    loss = plain_loss(kind, lora_dropout=0.25)
    next(each for name, each in loss.model.named_parameters() if "lora_B" in name).data.zero_()
    before = {name: tensor.clone() for name, tensor in loss.model.state_dict().items()}
    stepper, check = checked(loss)
    assert not check.turned_off
    assert all(torch.equal(tensor, before[name]) for name, tensor in loss.model.state_dict().items())
    assert all(each.grad is None for each in loss.model.parameters()) and stepper.loss.is_random()


def test_a_model_whose_gradient_is_not_finite_is_refused_before_any_step():
    loss = plain_loss("llama")
    loss.model.get_output_embeddings().weight.data[5] = torch.nan
    with pytest.raises(UserError, match="not finite before step 1"):
        checked(loss)


def test_a_window_shorter_than_an_example_rules_packing_out():
    loss = family("mistral", sliding_window=150)
    assert "packed" in strategy_for(loss, batching="packed", max_seq_length=150).shortcuts
    with pytest.raises(UserError, match="needs a mask"):
        checked(loss, batching="packed", max_seq_length=151)


def test_another_familys_recurrence_is_not_packed():
    loss = family(
        "lfm2", layer_types=["conv", "full_attention"], initializer_range=0.2, attention_dropout=0.1
    )
    with pytest.raises(UserError, match="wrongly"):
        checked(loss, batching="packed")


@pytest.mark.parametrize("batching", ["packed", "padded", "per_example"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mixtral", {"num_local_experts": 4}),
        (
            "qwen3_5_moe_text",
            {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
            | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
            | {"linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
        ),
    ],
)
def test_a_mixture_of_experts_gets_its_routers_loss_however_it_is_batched(name, settings, batching):
    loss = with_long_memory(family(name, **EXPERTS, **settings))
    examples = step_examples(loss)
    plain, with_router = reference(loss, examples), reference(loss, examples, output_router_logits=True)
    found = computed(checked(loss, batching=batching)[0], examples)
    assert_same_step(found, (plain[0], with_router[1]), tolerance=1e-3)
    with pytest.raises(AssertionError):
        assert_same_step(found, plain, tolerance=1e-3)


@pytest.mark.parametrize("length", [3, 40, 99, 100, 101, 500])
@pytest.mark.parametrize("untrained_end", [0, 300])
def test_an_excerpt_is_short_and_keeps_a_trained_token(length, untrained_end):
    tokens = np.arange(length + untrained_end, dtype=np.int32)
    labels = np.where(tokens == length - 1, tokens, IGNORED)
    cut = objective_for(Tier(model="any")).excerpt(
        Example("", tokens, labels, (labels != IGNORED).astype(np.float32)), 100
    )
    assert len(cut.input_ids) == min(length, 100) and cut.input_ids[0] == 0 and cut.labels[-1] == length - 1


@pytest.mark.parametrize("kernels", [PLAIN, Kernels("shifted", "torch")], ids=str)
@pytest.mark.parametrize("num_beams", [1, 2])
def test_generation_with_our_layers_gives_transformers_own_answers(kernels, num_beams):
    loss = with_long_memory(plain_loss("qwen", method="full"))
    prompts = [example.input_ids.tolist() for example in step_examples(loss, (1, 80, 30))] + [[7, 8]]
    reference(loss, [])
    options = {"max_new_tokens": 12, "num_beams": num_beams}
    expected = generate(loss.model, prompts, loss.encoding, **options)
    assert generate(use_kernels(loss.model, kernels), prompts, loss.encoding, **options) == expected


def test_layers_that_are_read_from_disk_get_our_kernels_too(tmp_path, monkeypatch):
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "cpu"}
    folder, tokens = tiny_model("qwen"), torch.arange(3, 90)[None]
    expected = AutoModelForCausalLM.from_pretrained(folder)(tokens).logits
    model = AutoModelForCausalLM.from_pretrained(
        folder, device_map=places | {"model.rotary_emb": "cpu"}, offload_folder=tmp_path
    )
    monkeypatch.delattr(torch.nn.functional, "conv1d")
    found = use_kernels(model, Kernels("shifted", "torch"))(tokens).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_generation_refuses_logits_that_are_not_finite():
    loss = plain_loss("llama")
    loss.model.get_output_embeddings().weight.data[5] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        generate(loss.model, [[3, 4, 5]], loss.encoding, max_new_tokens=4)


def test_a_gpu_without_a_working_fla_falls_back_with_a_warning_and_a_true_record(monkeypatch, caplog):
    loss = plain_loss("qwen")
    monkeypatch.setattr(logging.getLogger("tiertune"), "propagate", True)
    monkeypatch.setattr(type(loss.runtime), "on_gpu", True)
    use_kernels(loss.model, fastest_kernels(loss.model, loss.runtime))
    assert "fla is not used, since its kernels do not run" in caplog.text and "times slower" in caplog.text
    assert kernels_in_use(loss.model) == {
        "attention": "sdpa",
        "convolution": "shifted",
        "delta_rule": "torch",
    }


def test_new_boundaries_do_not_make_a_compiled_layer_compile_again():
    """Unsloth compiles each decoder layer on a GPU."""
    loss, graphs = plain_loss("qwen"), []
    stepper = strategy_for(loss, batching="packed").stepper(["kernels", "fused_head", "packed"])
    expected = computed(stepper, step_examples(loss))
    for layer in loss.model.base_model.model.model.layers[2:]:
        layer.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
    assert_same_step(computed(stepper, step_examples(loss)), expected)
    stepper.gradients(step_examples(loss, (9, 70, 3)))
    compiled = len(graphs)
    for lengths in ((20, 30), (100, 4, 5, 6, 7)):
        stepper.gradients(step_examples(loss, lengths))
    assert 0 < compiled == len(graphs)


def test_layers_that_compile_wrongly_are_run_uncompiled(monkeypatch):
    loss = plain_loss("llama")
    examples = step_examples(loss)
    expected = reference(loss, examples)
    monkeypatch.setattr(type(loss.runtime), "unsloth_kernels", True)
    loss.model.base_model.model.model.norm.compile(
        backend=lambda graph, _: lambda *inputs: [1.5 * output for output in graph(*inputs)]
    )
    try:
        stepper, check = checked(loss, batching="packed")
        assert list(check.turned_off) == ["compiled"]
        assert_same_step(computed(stepper, examples), expected)
    finally:
        torch.compiler.set_stance("default")
