"""A project that needs no download: random text, and a random model laid out as Qwen3.5 is published."""

import random
import string
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForImageTextToText, PreTrainedTokenizerFast, Qwen3_5Config

from tiertune.files import Json, write_json, write_jsonl
from tiertune.modeling.kernels import linear_attention_layers

STEPS = 16
_HELD_OUT_SHARE = 1 / 9
_VISION_TOKENS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}


@dataclass(frozen=True)
class Shape:
    name: str
    dtype: torch.dtype
    sizes: Json
    tier: Json


NINE_B = Shape(
    "four layers as wide as Qwen3.5-9B's",
    torch.bfloat16,
    {"vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "head_dim": 256}
    | {"num_attention_heads": 16, "num_key_value_heads": 4}
    | {"linear_num_value_heads": 32, "linear_num_key_heads": 16}
    | {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
    {"max_seq_length": 2048, "batch_size": 8, "gradient_accumulation": 2},
)
TINY = Shape(
    "four tiny Qwen3.5 layers",
    torch.float32,
    {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 128, "head_dim": 256}
    | {"num_attention_heads": 2, "num_key_value_heads": 1}
    | {"linear_num_value_heads": 4, "linear_num_key_heads": 2}
    | {"linear_key_head_dim": 16, "linear_value_head_dim": 16},
    {"max_seq_length": 192, "batch_size": 2, "gradient_accumulation": 2, "threads": 1},
)


def write_model(folder: Path, shape: Shape, device: str) -> None:
    """A token for each byte, the published chat template, and three linear layers before a full one."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *_VISION_TOKENS.values()])
    core.add_tokens(["<think>", "</think>"])
    template = Path(str(metadata.distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=template.read_text(encoding="utf-8"),
    )
    tokenizer.save_pretrained(folder)

    special = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2}
    config = Qwen3_5Config(
        text_config={"num_hidden_layers": 4, **shape.sizes, **special},
        vision_config=vision | {"out_hidden_size": shape.sizes["hidden_size"]},
        **{name: core.token_to_id(token) for name, token in _VISION_TOKENS.items()},
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForImageTextToText.from_config(config, dtype=shape.dtype)
    # A new model forgets within a few tokens, which would hide most of a leak between examples.
    for layer in linear_attention_layers(model):
        layer.A_log.data.fill_(-4)
        layer.conv1d.weight.data.normal_(std=0.5)
    model.save_pretrained(folder)

    # Unsloth builds the processor from these on a GPU.
    patches = {
        "processor_class": "Qwen3VLProcessor",
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
    }
    write_json(
        folder / "preprocessor_config.json", patches | {"image_processor_type": "Qwen2VLImageProcessor"}
    )
    write_json(
        folder / "video_preprocessor_config.json", patches | {"video_processor_type": "Qwen3VLVideoProcessor"}
    )


def write_project(folder: Path, model: Path, shape: Shape) -> None:
    """Rows of unequal length, so that padding and packing have something to get wrong."""
    draw = random.Random(0)
    room = shape.tier["max_seq_length"] - 48

    def text(longest: int) -> str:
        letters = draw.choices(string.ascii_lowercase + "    ", k=draw.randint(longest // 2, longest))
        return " ".join("".join(letters).split())

    count = STEPS * shape.tier["batch_size"] * shape.tier["gradient_accumulation"] / (1 - _HELD_OUT_SHARE)
    rows = [{"prompt": text(room // 3), "completion": text(room * 2 // 3)} for _ in range(round(count))]
    write_jsonl(folder / "rows.jsonl", rows)
    tier = {"model": str(model), "batching": "packed", "max_steps": STEPS} | shape.tier
    one_step = tier | {"optimizer": "sgd", "max_steps": 1, "max_grad_norm": 0}
    tiers = {
        "tier1": tier | {"optimizer": "adamw_8bit", "save_steps": 2},
        "packed_step": one_step,
        "plain_step": one_step | {"fast_path": False, "batching": "per_example"},
        "two_rank_step": one_step | {"gpus": 2},
    }
    data = {"eval_fraction": _HELD_OUT_SHARE, "sources": {"random": {"path": "rows.jsonl"}}}
    write_json(folder / "config.yaml", {"data": data, "tiers": tiers, "evaluation": {"max_new_tokens": 16}})
