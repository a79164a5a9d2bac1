"""A step of preference pairs, and its loss and gradients as TRL's DPOTrainer computes them."""

import copy
import tempfile
from dataclasses import replace

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer

from support.models import tiny_model
from support.steps import assert_same_step, computed, plain_loss, taken_gradients, with_long_memory
from tiertune.examples import IGNORED, Example
from tiertune.modeling.losses import each_example
from tiertune.training.ranks import Ranks
from tiertune.training.step import Stepper

BETA = 0.3
_ANSWER_LENGTHS = ((2, 70), (90, 5), (30, 30), (7, 12))


def dpo_step(kind):
    """Our loss, four scored pairs, and TRL's result. The model has moved since it was the reference."""
    loss = with_long_memory(plain_loss(kind, objective="dpo", dpo_beta=BETA))
    rows = _rows()
    trainer = _trainer(copy.deepcopy(loss.model), kind)
    examples = [
        _example(number, row["prompt_ids"], row[side])
        for number, row in enumerate(rows)
        for side in ("chosen_ids", "rejected_ids")
    ]
    scores = each_example(loss.cross_entropy, examples)
    examples = [
        replace(example, scores=losses[:, None].numpy())
        for example, (losses, _) in zip(examples, scores, strict=True)
    ]
    random = torch.Generator().manual_seed(0)
    for name, parameter in loss.model.named_parameters():
        if parameter.requires_grad:
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=random)
            trainer.model.get_parameter(name).data.copy_(parameter)
    expected = trainer.compute_loss(trainer.model.train(), trainer.data_collator(rows))
    expected.backward()
    return loss, examples, (expected.item(), taken_gradients(replace(loss, model=trainer.model)))


def _rows():
    random = np.random.default_rng(0)
    system = random.integers(3, 250, 40).tolist()
    return [
        {
            "prompt_ids": system + random.integers(3, 250, 5 + number).tolist(),
            "chosen_ids": random.integers(3, 250, chosen).tolist(),
            "rejected_ids": random.integers(3, 250, rejected).tolist(),
        }
        for number, (chosen, rejected) in enumerate(_ANSWER_LENGTHS)
    ]


def _example(number, prompt, answer):
    labels = np.array([IGNORED] * len(prompt) + answer, np.int32)
    return Example(str(number), np.array(prompt + answer, np.int32), labels, np.float32(labels != IGNORED))


def _trainer(model, kind):
    """It keeps a copy of the adapter as it is now, and takes that for the reference."""
    settings = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    return DPOTrainer(
        model,
        args=DPOConfig(tempfile.gettempdir(), beta=BETA, **settings),
        train_dataset=Dataset.from_list([{"prompt": "What is", "chosen": " the", "rejected": " a"}]),
        processing_class=AutoTokenizer.from_pretrained(tiny_model(kind)),
    )


if __name__ == "__main__":
    # Under torchrun.
    ranks = Ranks.join(plain_loss("llama").runtime, 2, sharded=False)
    for kind in ("llama", "qwen"):
        loss, examples, expected = dpo_step(kind)
        for how in ({"batch_size": 1}, {"workers": 1}):
            assert_same_step(computed(Stepper(loss, ranks=ranks, **how), examples), expected, 1e-3)
        print(f"rank {ranks.rank} agrees on {kind}", flush=True)
    ranks.leave()
