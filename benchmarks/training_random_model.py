"""Write a model of Qwen3.5-9B's text shape with random weights: TOKENIZER_FOLDER MODEL_FOLDER."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5TextConfig

from tiertune.errors import UserError, exit_on_user_error
from tiertune.hardware.specimen import NINE_B

SHAPE = NINE_B.sizes | {"num_hidden_layers": 32, "tie_word_embeddings": False}


def random_model(device: str, **tokens: int | None) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(Qwen3_5TextConfig(**SHAPE, **tokens), dtype=torch.bfloat16)


def write_random_model(tokenizer_folder: Path, folder: Path, device: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    model = random_model(device, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    model.save_pretrained(folder, max_shard_size="5GB")
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    with exit_on_user_error():
        if not torch.cuda.is_available():
            raise UserError("--qwen-9b-shape needs a GPU, and torch finds none.")
        write_random_model(Path(sys.argv[1]), Path(sys.argv[2]), "cuda")
