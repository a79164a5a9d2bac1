"""Merged models against the trained ones, both loaded by transformers, PEFT and bitsandbytes alone."""

import shutil
import weakref
from functools import partial

import numpy as np
import peft
import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding, Example, Examples, write_examples
from tiertune.export.checking import Reference, load_merged
from tiertune.export.checkpoints import Checkpoint, write_checkpoint
from tiertune.export.gguf_file import load_gguf, write_gguf
from tiertune.export.merging import copy_files, merged_tensors, require_plain_weights, update_configs
from tiertune.files import read_json, sha256_file, write_json
from tiertune.jobs.export import Convert, Merge
from tiertune.modeling.architecture import auto_class, projections
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.loading import load_base, with_kernels

IDS = torch.arange(20, 60)[None]


class Trained:
    """A model whose trainable weights were all moved at random, which shows a slip sooner than training."""

    def __init__(self, base, targets=None, **settings):
        self.base, self.tier = base, Tier(model=str(base), **settings)
        classes = ["I", "II", "III"] if self.tier.task == "classification" else []
        self.encoding, self.runtime = Encoding(self.tier.task, 0, [2, 0], classes), choose_runtime(self.tier)
        self.model = load_base(base, self.tier, self.runtime, self.encoding)
        if self.tier.has_adapter:
            kind = peft.LoraConfig
            if self.tier.method == "adalora":
                kind = partial(peft.AdaLoraConfig, total_step=1)
            targets = targets or list(projections(self.model))
            config = kind(
                target_modules=targets, task_type="SEQ_CLS" if classes else None, use_dora=self.tier.use_dora
            )
            self.model = peft.get_peft_model(self.model, config).eval()
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad and ".visual." not in name:
                parameter.data += 0.03 * torch.randn_like(parameter)

    def merge(self, out, dtype=torch.float32, **options):
        out.mkdir(exist_ok=True)
        write_checkpoint(out, merged_tensors(self.model, self.base, self.tier, dtype), **options)
        copy_files(out, self.base.glob("*config.json"), out / "no tokenizer")
        update_configs(out, self.model, self.tier, self.encoding, dtype)
        return out

    def assert_equals(self, merged):
        config = transformers.AutoConfig.from_pretrained(merged)
        plain, report = auto_class(config, self.tier).from_pretrained(merged, output_loading_info=True)
        assert not report["missing_keys"]
        inputs = {"input_ids": IDS} | ({"labels": IDS} if self.tier.task == "seq2seq" else {})
        torch.testing.assert_close(plain(**inputs).logits, self.model(**inputs).logits, atol=2e-4, rtol=0)
        return plain


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("tiny_llama", {"method": "lora"}),
        ("tiny_llama", {"method": "lora", "use_dora": True}),
        ("tiny_llama", {"method": "qlora", "use_dora": True, "fast_path": False}),
        ("tiny_llama", {"method": "adalora"}),
        ("tiny_llama", {"method": "full"}),
        ("tiny_llama", {"method": "qlora"}),
        ("tiny_llama", {"method": "qlora", "fast_path": False}),
        ("tiny_llama", {"method": "qlora", "fast_path": False, "targets": ["q_proj"]}),
        ("tiny_qwen", {"method": "qlora"}),
        ("tiny_mt5", {"method": "qlora", "task": "seq2seq"}),
        ("tiny_mt5", {"method": "full", "task": "seq2seq"}),
    ],
    ids=str,
)
def test_merged_model_gives_the_trained_logits_under_the_base_names(request, tmp_path, base, settings):
    trained = Trained(request.getfixturevalue(base), **settings)
    trained.assert_equals(trained.merge(tmp_path))
    assert load_file(tmp_path / "model.safetensors").keys() == set(Checkpoint(trained.base))


@pytest.mark.parametrize("method", ["qlora", "full"])
def test_vision_tower_and_mtp_keep_their_names_and_bytes(tmp_path, tiny_qwen_multimodal, method):
    trained = Trained(tiny_qwen_multimodal, method=method)
    trained.assert_equals(trained.merge(tmp_path))
    before, after = (load_file(folder / "model.safetensors") for folder in (trained.base, tmp_path))
    assert after.keys() == before.keys()
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if name.startswith(("model.visual.", "mtp."))} <= kept
    assert "mtp.fc.weight" in kept
    assert "model.language_model.layers.0.linear_attn.in_proj_qkv.weight" not in kept


@pytest.mark.parametrize(
    ("base", "method"), [("tiny_llama", "qlora"), ("tiny_llama", "full"), ("tiny_qwen_multimodal", "lora")]
)
def test_merged_classifier_has_its_head_and_class_names(request, tmp_path, base, method):
    trained = Trained(request.getfixturevalue(base), method=method, task="classification")
    plain = trained.assert_equals(trained.merge(tmp_path))
    assert plain.config.id2label == {0: "I", 1: "II", 2: "III"}
    assert plain.config.architectures == [type(plain).__name__]


@pytest.mark.parametrize("method", ["lora", "qlora", "full"])
def test_pickled_base_with_tied_and_transposed_weights_and_no_prefix_merges(tmp_path, method):
    """As GPT-2 is published."""
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=99)
    )
    model.config.save_pretrained(tmp_path / "base")
    torch.save(model.transformer.state_dict(), tmp_path / "base" / "pytorch_model.bin")
    trained = Trained(tmp_path / "base", method=method)
    trained.assert_equals(trained.merge(tmp_path / "merged"))
    assert set(Checkpoint(tmp_path / "merged")) == model.transformer.state_dict().keys()


@pytest.mark.parametrize("method", ["lora", "full"])
def test_experts_that_transformers_fuses_are_stored_apart_again(tmp_path, method):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 99}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    transformers.MixtralForCausalLM(config).save_pretrained(tmp_path / "base")
    trained = Trained(tmp_path / "base", method=method, targets=["q_proj"])
    trained.assert_equals(trained.merge(tmp_path / "merged"))
    assert set(Checkpoint(tmp_path / "merged")) == set(Checkpoint(tmp_path / "base"))


def test_shards_load_as_one_model_and_none_exceeds_the_limit(tmp_path, tiny_llama):
    trained = Trained(tiny_llama, method="lora")
    trained.assert_equals(trained.merge(tmp_path, shard_bytes=100_000))
    shards = [load_file(path) for path in tmp_path.glob("model-*-of-*.safetensors")]
    assert len(shards) > 3
    assert max(sum(tensor.nbytes for tensor in shard.values()) for shard in shards) <= 100_000


def test_a_shard_is_on_disk_before_the_next_is_computed(tmp_path):
    def tensors():
        for number in range(5):
            assert len(list(tmp_path.iterdir())) == max(0, number - 1)
            yield f"layer{number}", torch.zeros(10)

    write_checkpoint(tmp_path, tensors(), shard_bytes=40)
    assert len(Checkpoint(tmp_path)) == 5


def test_configs_name_the_precision_and_stop_tokens_and_keep_unknown_keys(tmp_path, tiny_llama):
    base = shutil.copytree(tiny_llama, tmp_path / "base")
    write_json(base / "config.json", read_json(base / "config.json") | {"mtp_num_hidden_layers": 1})
    merged = Trained(base, method="lora").merge(tmp_path / "merged", torch.bfloat16)
    plain = transformers.AutoModelForCausalLM.from_pretrained(merged)
    assert (plain.dtype, plain.generation_config.eos_token_id) == (torch.bfloat16, [2, 0])
    assert read_json(merged / "config.json")["mtp_num_hidden_layers"] == 1


def test_quantised_base_is_refused(tmp_path):
    write_json(tmp_path / "config.json", {"quantization_config": {"quant_method": "gptq"}})
    with pytest.raises(UserError, match="org/model is stored quantised"):
        require_plain_weights(tmp_path, Tier(model="org/model"))


def reference_for(trained, folder):
    ids = IDS[0].numpy()
    labels = np.where(np.arange(len(ids)) < 10, -100, ids)
    write_examples(folder, [Example("a", ids, labels, (labels >= 0).astype("f4"))])
    return Reference(trained.model, Examples(folder), trained.encoding, trained.runtime)


def test_check_reports_the_divergence_that_torch_computes(tmp_path, tiny_llama):
    trained = Trained(tiny_llama, method="lora")
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    agreement = reference_for(trained, tmp_path / "examples").check("It", lambda: base, "fp32", 99)
    tuned, plain = (model(IDS).logits[0, 9:-1].log_softmax(-1) for model in (trained.model, base))
    expected = torch.nn.functional.kl_div(plain, tuned, log_target=True, reduction="batchmean")
    assert (agreement.positions, agreement.mean_divergence) == (30, pytest.approx(expected.item(), rel=1e-3))


@pytest.mark.parametrize("fault", ["merged into the unquantised base", "one layer left out", "NaN"])
def test_check_fails_a_wrong_merge_and_passes_the_right_one(tmp_path, tiny_llama, fault):
    trained = Trained(tiny_llama, method="qlora")
    merged = trained.merge(tmp_path / "merged")
    reload = partial(load_merged, merged, trained.tier, trained.runtime, tmp_path / "offload")
    check = partial(reference_for(trained, tmp_path / "examples").check, "It", reload, "fp32", None)
    assert check().same_first_choice == 1

    tensors, name = dict(Checkpoint(merged)), "model.layers.1.self_attn.k_proj.weight"
    if fault == "merged into the unquantised base":
        trained.model.save_pretrained(tmp_path / "adapter")
        base = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
        tensors = peft.PeftModel.from_pretrained(base, tmp_path / "adapter").merge_and_unload().state_dict()
    else:
        tensors[name] = Checkpoint(tiny_llama)[name] * (torch.nan if fault == "NaN" else 1)
    write_checkpoint(merged, tensors.items())
    with pytest.raises(UserError, match=r"does not behave like the trained model .*tolerance 1e-06"):
        check()


@pytest.mark.parametrize("base", ["tiny_llama", "tiny_qwen_multimodal"])
def test_exports_that_do_not_fit_in_memory_are_checked_from_disk(request, tmp_path, monkeypatch, base):
    trained = Trained(request.getfixturevalue(base), method="lora")
    reference, merged = reference_for(trained, tmp_path / "examples"), trained.merge(tmp_path / "merged")
    shutil.copy(trained.base / "tokenizer.json", merged)
    write_gguf(merged, tmp_path / "model.gguf", name="tiny", precision="fp32", stop_token_ids=[2])
    memory = psutil.virtual_memory()._replace(available=300_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)

    for model in (
        load_merged(merged, trained.tier, trained.runtime, tmp_path / "offload"),
        with_kernels(
            load_gguf(tmp_path / "model.gguf", torch.float32, tmp_path / "offload"),
            trained.tier,
            trained.runtime,
        ),
    ):
        assert "disk" in model.hf_device_map.values()
        agreement = reference.check("It", lambda model=model: model, "fp32", None)
        assert agreement.same_first_choice == 1
        assert agreement.kernels.get("convolution") == (None if base == "tiny_llama" else "shifted")


def test_trained_model_is_freed_before_the_export_is_loaded(tmp_path, tiny_llama):
    trained = Trained(tiny_llama, method="qlora")
    reference, merged = reference_for(trained, tmp_path / "examples"), trained.merge(tmp_path / "merged")
    alive = weakref.ref(trained.model.get_base_model())
    del trained

    def load():
        assert alive() is None
        return transformers.AutoModelForCausalLM.from_pretrained(merged)

    reference.check("It", load, "fp32", None)


def test_known_exports_change_only_with_their_stage_version(tmp_path, tiny_llama):
    """Eighths add and multiply exactly, so these bytes are the same on every machine."""

    def eighths(tensor):
        return (torch.arange(tensor.numel()) % 13 - 6).reshape(tensor.shape) / 8

    base = shutil.copytree(tiny_llama, tmp_path / "base")
    weights = {name: eighths(tensor) for name, tensor in Checkpoint(tiny_llama).items()}
    save_file(weights, base / "model.safetensors", metadata={"format": "pt"})
    trained = Trained(base, method="lora")
    for parameter in trained.model.parameters():
        parameter.data = eighths(parameter)
    merged = trained.merge(tmp_path / "merged")
    shutil.copy(base / "tokenizer.json", merged)
    shutil.copy(base / "chat_template.jinja", merged)
    write_gguf(merged, tmp_path / "model.gguf", name="known", precision="bf16", stop_token_ids=[2, 0])

    assert (Merge.version, sha256_file(merged / "model.safetensors")[:16]) == (2, "9e1e3ca36fac2c5a")
    assert (Convert.version, sha256_file(tmp_path / "model.gguf")[:16]) == (2, "0db478aa7df66e6b")
