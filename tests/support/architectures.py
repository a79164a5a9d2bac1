"""Tiny random models of many published architectures, each from its own config class."""

import torch
import transformers

from support.models import CHATML, _chat_tokenizer, _tokenizer

_SIZES = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "word_embed_proj_dim"), 64),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "d_ff", "hidden_dim", "ffn_hidden_size"), 128),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "intermediate_size_mlp"), 128),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "embedding_size"), 32),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "n_head", "n_heads", "num_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_local_experts", "num_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("head_dim", "d_kv"), 16),
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MULTIMODAL_ROPE = {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
_GROUPS = {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
_LATENT = {
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}

DECODERS = {
    **{name: {} for name in ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")},
    **{name: {} for name in ("phi", "phi3", "gpt2", "gpt_neox", "gpt_bigcode", "opt", "bloom", "falcon")},
    **{name: {} for name in ("olmo2", "granite", "cohere", "stablelm", "starcoder2", "smollm3", "mpt")},
    **{name: {} for name in ("mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "granitemoe", "gpt_oss")},
    "gptj": {"rotary_dim": 8},
    "phimoe": {"router_jitter_noise": 0.0},
    "llama4_text": {},
    "jetmoe": {"kv_channels": 16},
    "qwen3_5_moe_text": _LINEAR_ATTENTION | {"rope_parameters": _MULTIMODAL_ROPE},
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 16},
    "deepseek_v3": _GROUPS | _LATENT | {"num_key_value_heads": 4, "head_dim": 8},
    "glm4_moe": _GROUPS,
    "qwen3_next": _LINEAR_ATTENTION,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 8, "n_groups": 1, "chunk_size": 16},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 1e4},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
    },
}
ENCODER_DECODERS = {"t5": {}, "mt5": {}, "bart": {}, "pegasus": {}}
ENCODERS = {
    **{name: {} for name in ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "albert", "mpnet")},
    "deberta-v2": {"pooler_hidden_size": 64},
    "modernbert": {"cls_token_id": 0, "sep_token_id": 2},
}
ARCHITECTURES = DECODERS | ENCODER_DECODERS | ENCODERS


def task_of(name):
    return "chat" if name in DECODERS else "seq2seq" if name in ENCODER_DECODERS else "classification"


def write_architecture(name, folder, added_tokens=()):
    """`added_tokens` go to the tokenizer alone, which then outgrows the embeddings."""
    if name in DECODERS:
        auto, tokenizer = transformers.AutoModelForCausalLM, _chat_tokenizer(CHATML)
    else:
        auto = transformers.AutoModelForMaskedLM if name in ENCODERS else transformers.AutoModelForSeq2SeqLM
        tokenizer = _tokenizer(["<pad>", "</s>"], append_eos=True, pad_token="<pad>", eos_token="</s>")
    defaults = transformers.AutoConfig.for_model(name).to_dict()
    settings = {key: size for key, size in _SIZES.items() if key in defaults}
    settings |= {key: 0.0 for key, value in defaults.items() if "drop" in key and isinstance(value, float)}
    settings |= {"vocab_size": len(tokenizer), "bos_token_id": None}
    settings |= {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    if name in ENCODER_DECODERS:
        settings["decoder_start_token_id"] = tokenizer.pad_token_id
    config = transformers.AutoConfig.for_model(name, **settings | ARCHITECTURES[name])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(folder)
    tokenizer.add_tokens(list(added_tokens))
    tokenizer.save_pretrained(folder)
    return folder
