"""TRL's SFTTrainer on the raw rows and image files, with its own collator: ORDER.json RESULT.json.

As in tiertune, the vision tower is frozen and has no adapter, so no gradient passes through it.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, Image
from peft import LoraConfig
from transformers import AutoModelForImageTextToText, TrainerCallback
from trl import SFTConfig, SFTTrainer

from tiertune.chain.environment import usable_cores
from tiertune.config import Tier
from tiertune.files import Json, read_json, read_jsonl, write_json
from tiertune.modeling.architecture import projections
from tiertune.modeling.device import peak_memory_bytes
from tiertune.modeling.prompts.images import load_processor, read_processing


class Clock(TrainerCallback):  # type: ignore[misc]
    """Trainer collates a step's rows before the step begins, so a step is timed from the end of the last."""

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def as_text(row: Json, processor: Any) -> Json:
    """TRL's conversational form would also train on the line break after the stop token."""
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": row["prompt"]}]}
    answer = {"role": "assistant", "content": [{"type": "text", "text": row["completion"]}]}
    prompt = processor.apply_chat_template([question], add_generation_prompt=True)
    completion = processor.apply_chat_template([question, answer]).removeprefix(prompt).removesuffix("\n")
    return {"prompt": prompt, "completion": completion, "image": row["image"]}


def train(order: Json) -> Json:
    on_gpu = torch.cuda.is_available()
    torch.set_num_threads(usable_cores())
    # AutoProcessor asks for torchvision. This is the model's own processor, under the same limit on pixels.
    saved, tier = Path(order["tokens"], "tokenizer"), Tier(model=order["model"])
    processor = load_processor(saved, tier, read_processing(saved, tier))
    processor.chat_template = processor.tokenizer.chat_template
    rows = [as_text(row, processor) for row in read_jsonl(Path("conversations.jsonl"))]
    model = AutoModelForImageTextToText.from_pretrained(
        order["model"], dtype=torch.bfloat16 if on_gpu else torch.float32
    )
    config = SFTConfig(
        output_dir="trl-adapter",
        per_device_train_batch_size=order["batch"],
        gradient_accumulation_steps=order["per_step"] // order["batch"],
        max_steps=order["steps"],
        learning_rate=order["learning_rate"],
        max_length=None,
        optim="adamw_torch_fused",
        gradient_checkpointing=False,
        bf16=on_gpu,
        use_cpu=not on_gpu,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(
        model,
        config,
        train_dataset=Dataset.from_list(rows).cast_column("image", Image()),
        processing_class=processor,
        peft_config=LoraConfig(
            r=order["lora_r"], lora_alpha=order["lora_alpha"], target_modules=list(projections(model))
        ),
        callbacks=[clock := Clock()],
    )
    trainer.train()
    trainer.model.save_pretrained(config.output_dir)
    steps = trainer.state.log_history[: order["steps"]]
    return {
        "step_seconds": [end - start for start, end in pairwise(clock.times)],
        "step_tokens": [int(end - start) for start, end in pairwise([0, *(s["num_tokens"] for s in steps)])],
        "first_loss": float(steps[0]["loss"]),
        "peak_memory_bytes": peak_memory_bytes(on_gpu),
    }


if __name__ == "__main__":
    write_json(Path(sys.argv[2]), train(read_json(Path(sys.argv[1]))))
