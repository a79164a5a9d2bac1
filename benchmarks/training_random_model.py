"""Write a text model of Qwen3.5's layers with random weights: SHAPE TOKENIZER_FOLDER MODEL_FOLDER."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5TextConfig

from tiertune.errors import UserError, exit_on_user_error
from tiertune.hardware.synthetic_project import NINE_B

SHAPES = {
    "9b": NINE_B.sizes | {"num_hidden_layers": 32, "tie_word_embeddings": False},
    "small": NINE_B.sizes
    | {"num_hidden_layers": 8, "hidden_size": 1024, "intermediate_size": 3072, "vocab_size": 49152}
    | {"num_attention_heads": 4, "num_key_value_heads": 1}
    | {"linear_num_value_heads": 8, "linear_num_key_heads": 4},
}


def random_model(device: str, shape: str = "9b", **tokens: int | None) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(
            Qwen3_5TextConfig(**SHAPES[shape], **tokens), dtype=torch.bfloat16
        )


def write_random_model(shape: str, tokenizer_folder: Path, folder: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if (shape, device) == ("9b", "cpu"):
        raise UserError("--qwen-9b-shape needs a GPU, and torch finds none.")
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    special = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    random_model(device, shape, **special).save_pretrained(folder, max_shard_size="5GB")
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    with exit_on_user_error():
        write_random_model(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
