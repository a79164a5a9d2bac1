"""Tiny random models of the real architectures, built once and kept between test runs."""

import os
import tempfile
from importlib import metadata
from pathlib import Path

from tiertune.chain.locks import lock
from tiertune.files import atomic, sha256_file, sha256_json

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_WORDS = "system user assistant What is the stage of case ? Stage : I II III IV . tumour node the answer is "


def tiny_model(kind):
    """The folder of `llama`, `qwen`, `qwen_multimodal` or `mt5`. Tests must not write to it."""
    return built_once(kind, _BUILDERS[kind])


def built_once(kind, build, *sources):
    """`sources` are the other files whose change makes it stale."""
    digests = [sha256_file(path) for path in (Path(__file__), *sources)]
    version = sha256_json([*digests, metadata.version("transformers")])[:12]
    folder = Path(tempfile.gettempdir(), f"tiertune-test-models-{os.getuid()}", version, kind)
    with lock(folder.with_suffix(".lock"), wait=True):
        if not folder.exists():
            import torch

            with atomic(folder) as draft, torch.random.fork_rng():
                torch.manual_seed(0)
                build(draft)
    return folder


def trl_template(name):
    """A published chat template, from the copies that TRL carries."""
    return Path(metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")).read_text(
        "utf-8"
    )


def _tokenizer(special, plain=(), append_eos=False, **roles):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=340, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([_WORDS, *_WORDS.split()], trainer)
    core.add_tokens(list(plain))
    if append_eos:
        core.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, **roles)


def _chat_tokenizer(template, plain=()):
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    return _tokenizer(
        special, plain, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    )


def _qwen_tokenizer():
    tags = [f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")]
    return _chat_tokenizer(trl_template("qwen3_5_think"), tags)


def _decoder(tokenizer):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.1,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def _hybrid(tokenizer):
    rope = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5}
    return _decoder(tokenizer) | {
        "num_hidden_layers": 4,
        "head_dim": 16,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": rope | {"mrope_section": [2, 1, 1], "mrope_interleaved": True},
    }


def _llama(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = _chat_tokenizer(CHATML)
    LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **_decoder(tokenizer))).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _qwen(folder):
    from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

    tokenizer = _qwen_tokenizer()
    Qwen3_5ForCausalLM(Qwen3_5TextConfig(**_hybrid(tokenizer))).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _qwen_multimodal(folder):
    import torch
    from safetensors.torch import load_file, save_file
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    tokenizer = _qwen_tokenizer()
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    vision |= {"patch_size": 2, "num_position_embeddings": 16}
    config = Qwen3_5Config(text_config=_hybrid(tokenizer), vision_config=vision)
    Qwen3_5ForConditionalGeneration(config).save_pretrained(folder)
    weights = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    save_file(tensors | {"mtp.fc.weight": torch.randn(64, 128)}, weights, metadata={"format": "pt"})
    tokenizer.save_pretrained(folder)


def _mt5(folder):
    from transformers import MT5Config, MT5ForConditionalGeneration

    tokenizer = _tokenizer(["<pad>", "</s>"], append_eos=True, pad_token="<pad>", eos_token="</s>")
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    config = MT5Config(vocab_size=len(tokenizer), dropout_rate=0.0, initializer_factor=0.3, **sizes)
    MT5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


_BUILDERS = {"llama": _llama, "qwen": _qwen, "qwen_multimodal": _qwen_multimodal, "mt5": _mt5}
