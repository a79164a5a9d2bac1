"""A peer to time tiertune against, used as its own documentation shows: ORDER.json RESULT.json.

Untuned, it has OncoAgent's settings: two padded micro-batches, gradient checkpointing and 8-bit AdamW.
Tuned, it has no checkpointing, batches grouped by length and fused AdamW. On a CPU both compute in fp32,
the fast type there.
"""

import os
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from tiertune.chain.environment import usable_cores
from tiertune.examples import Examples
from tiertune.files import Json, read_json, write_json
from tiertune.offline import go_offline


def train(order: Json) -> Json:
    import torch

    from tiertune.modeling.device import peak_memory_bytes

    on_gpu = torch.cuda.is_available()
    torch.set_num_threads(usable_cores())
    examples = Examples(Path(order["tokens"], "train"))
    load = _load_with_unsloth if order["peer"] == "unsloth" else _load_with_peft
    model, tokenizer = load(order, torch.bfloat16 if on_gpu else torch.float32)
    trainer = _trainer(order, model, tokenizer, examples, on_gpu)
    if not on_gpu:
        # TRL casts the adapter of a quantized model to bf16, which most CPUs can only emulate.
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    seconds: list[float] = []
    trainer.add_callback(_stopwatch(seconds, on_gpu))
    trainer.train()
    trainer.save_model()

    return {
        "step_seconds": seconds,
        "step_tokens": [int(examples.lengths.sum()) * order["per_step"] // len(trainer.train_dataset)]
        * len(seconds),
        "first_loss": float(trainer.state.log_history[0]["loss"]),
        "peak_memory_bytes": peak_memory_bytes(on_gpu),
    }


def _lora(order: Json) -> Json:
    return {"r": order["lora_r"], "lora_alpha": order["lora_alpha"], "target_modules": order["targets"]}


def _load_with_unsloth(order: Json, dtype: Any) -> tuple[Any, Any]:
    from unsloth import FastLanguageModel

    checkpointing = {"use_gradient_checkpointing": False if order["tuned"] else "unsloth"}
    model, tokenizer = FastLanguageModel.from_pretrained(
        order["model"],
        max_seq_length=order["max_seq_length"],
        dtype=dtype,
        load_in_4bit=order["nf4"],
        use_exact_model_name=True,
        **checkpointing,
    )
    model = FastLanguageModel.get_peft_model(model, lora_dropout=0, **_lora(order), **checkpointing)
    return model, getattr(tokenizer, "tokenizer", tokenizer)


def _load_with_peft(order: Json, dtype: Any) -> tuple[Any, Any]:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    model = AutoModelForCausalLM.from_pretrained(
        order["model"],
        dtype=dtype,
        quantization_config=nf4 if order["nf4"] else None,
        device_map={"": 0 if torch.cuda.is_available() else "cpu"},
    )
    model.config.use_cache = False
    tokenizer = AutoTokenizer.from_pretrained(Path(order["tokens"], "tokenizer"))
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **_lora(order))), tokenizer


def _trainer(order: Json, model: Any, tokenizer: Any, examples: Examples, on_gpu: bool) -> Any:
    from datasets import Dataset

    rows = [{"input_ids": one.input_ids.tolist(), "labels": one.labels.tolist()} for one in examples]
    settings = {
        "output_dir": f"{order['peer']}-adapter",
        "per_device_train_batch_size": order["batch"],
        "gradient_accumulation_steps": order["per_step"] // order["batch"],
        "max_steps": order["steps"],
        "learning_rate": order["learning_rate"],
        "lr_scheduler_type": "cosine",
        "weight_decay": 0.01,
        "optim": "adamw_torch_fused" if order["tuned"] else "adamw_8bit",
        "gradient_checkpointing": not order["tuned"],
        "train_sampling_strategy": "group_by_length" if order["tuned"] else "random",
        "bf16": on_gpu,
        "use_cpu": not on_gpu,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    if order["peer"] == "peft":
        from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

        collator = DataCollatorForSeq2Seq(tokenizer)
        return Trainer(model, TrainingArguments(**settings), collator, Dataset.from_list(rows))

    if order["peer"] == "trl-dpo":
        return _dpo_trainer(settings, model, tokenizer, examples)

    from trl import SFTConfig, SFTTrainer

    config = SFTConfig(
        max_length=order["max_seq_length"], dataset_kwargs={"skip_prepare_dataset": True}, **settings
    )
    return SFTTrainer(
        model=model, args=config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    )


def _dpo_trainer(settings: Json, model: Any, tokenizer: Any, examples: Examples) -> Any:
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    class OnOurTokens(DPOTrainer):  # type: ignore[misc]
        def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
            return dataset

    rows = []
    for chosen, rejected in zip(list(examples)[0::2], list(examples)[1::2], strict=True):
        start = len(chosen.input_ids) - chosen.trained_tokens
        parts = {
            "prompt": chosen.input_ids[:start],
            "chosen": chosen.input_ids[start:],
            "rejected": rejected.input_ids[start:],
        }
        rows.append(
            {f"{name}_ids": ids.tolist() for name, ids in parts.items()} | {"length": len(rejected.input_ids)}
        )
    config = DPOConfig(
        max_length=None, precompute_ref_log_probs=True, remove_unused_columns=False, **settings
    )
    return OnOurTokens(model, args=config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)


def _stopwatch(seconds: list[float], on_gpu: bool) -> Any:
    """From a step's first forward pass to the end of the optimizer's update."""
    import torch
    from transformers import TrainerCallback

    def now() -> float:
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    class Stopwatch(TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.started = now()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            seconds.append(now() - self.started)

    return Stopwatch()


if __name__ == "__main__":
    go_offline()
    # With several cards in sight, Trainer would use them all, and tiertune one.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    given = read_json(Path(sys.argv[1]))
    if given["peer"] == "unsloth":
        import_module("unsloth")  # It patches the other libraries, so it comes before them.
    write_json(Path(sys.argv[2]), train(given))
