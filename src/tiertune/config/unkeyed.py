"""The value of each setting that content keys leave out: the default that it had when it was introduced.

A release that adds a setting gives it an entry, unless its default is null, and stored builds stay valid.
An entry never changes. If a default does, the new value then shows in the key, and no build that was made
with the old one is taken for it.
"""

from tiertune.files import Json

UNKEYED: dict[str, Json] = {
    "Reading": {"split": "auto", "ignore_columns": []},
    "Data": {
        "benchmarks": {},
        "eval_fraction": 0.1,
        "max_rejected_fraction": 0.05,
        "twin_threshold": 0.8,
        "remove_near_duplicates": True,
        "identifiers": "count",
    },
    "Tokens": {
        "objective": "sft",
        "task": "chat",
        "train_on": "responses",
        "max_seq_length": 2048,
        "overlong": "drop",
        "loss_weights": {},
    },
    "LossWeights": {"reasoning": 1.0, "answer": 1.0, "tool_calls": 1.0},
    "Training": {
        "objective": "sft",
        "dpo_beta": 0.1,
        "use_dora": False,
        "use_rslora": False,
        "scheduler_options": {},
        "method": "qlora",
        "backend": "auto",
        "precision": "auto",
        "lora_r": 16,
        "lora_alpha": 32,
        "lora_dropout": 0.0,
        "lisa_layers": 2,
        "lisa_interval_steps": 20,
        "batch_size": 8,
        "gradient_accumulation": 2,
        "batching": "auto",
        "learning_rate": 2e-4,
        "num_epochs": 3,
        "optimizer": "adamw",
        "scheduler": "cosine",
        "warmup_fraction": 0.03,
        "weight_decay": 0.01,
        "max_grad_norm": 1.0,
        "eval_each_epoch": False,
        "keep_best": False,
        "fast_path": True,
        "gpus": 1,
        "nodes": 1,
        "sharding": "ddp",
        "replay_points": 8,
    },
    "Evaluation": {
        "max_generated_rows": 200,
        "max_new_tokens": 256,
        "num_beams": 1,
        "forgetting": False,
        "memorisation": False,
        "benchmarks": [],
        "gates": [],
        "subgroups": [],
        "json_fields": [],
        "metrics": {},
    },
    "Label": {"prefix": ""},
    "Bound": {"of": "tuned", "bound": "estimate"},
    "Export": {"precision": "auto", "quantize": []},
}
