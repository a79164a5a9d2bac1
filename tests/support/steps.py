"""A step's examples, and its loss and gradients as transformers alone computes them."""

import numpy as np
import torch

from support.models import tiny_model
from tiertune.config import Tier
from tiertune.examples import IGNORED, Encoding, Example
from tiertune.modeling.architecture import skeleton
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.kernels import linear_attention_layers
from tiertune.modeling.loading import load_base
from tiertune.modeling.losses import Loss
from tiertune.objectives import objective_for
from tiertune.training import adapters
from tiertune.training.memory import MemoryPlan
from tiertune.training.opening_check import check_shortcuts
from tiertune.training.ranks import Ranks
from tiertune.training.step import Stepper
from tiertune.training.strategy import Strategy

ANSWER_LENGTHS = (2, 200, 2, 190)


def plain_loss(kind, **settings):
    """The plain computation on a tiny model whose adapter is not at its zero start."""
    folder, task = tiny_model(kind) if isinstance(kind, str) else kind, "seq2seq" if kind == "mt5" else "chat"
    tier = Tier(**{"model": str(folder), "task": task, "method": "lora", "lora_r": 4} | settings)
    runtime, encoding = choose_runtime(tier), Encoding(task, 0, [2], [])
    model = load_base(folder, tier, runtime, encoding, training=True)
    if tier.has_adapter:
        model = adapters.attach(model, tier, adapters.target_modules(skeleton(folder, tier), tier), 0, 1)
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.01)
    return Loss(model, encoding, runtime, objective_for(tier))


def with_long_memory(loss):
    """Gates that forget slowly and a strong convolution. A fresh model's would hide most of a leak."""
    torch.manual_seed(0)
    for layer in linear_attention_layers(loss.model):
        layer.A_log.data.fill_(-4)
        layer.conv1d.weight.data.normal_(std=0.5)
    return loss


def strategy_for(loss, workers=2, ranks=None, **settings):
    tier = Tier(model="tiny", task=loss.encoding.task, **settings)
    return Strategy(loss, tier, MemoryPlan(False, 10_000, workers), ranks or Ranks())


def checked(loss, workers=2, examples=None, **settings):
    """The stepper that a run would take, and its opening check."""
    return check_shortcuts(
        strategy_for(loss, workers, **settings), loss.criterion, examples or step_examples(loss)
    )


def step_examples(loss, answer_lengths=ANSWER_LENGTHS):
    generator, examples = np.random.default_rng(0), []
    for number, length in enumerate(answer_lengths):
        prompt, answer = (generator.integers(3, 250, size, dtype=np.int32) for size in (5 + number, length))
        if loss.encoding.task == "chat":
            inputs, labels = np.r_[prompt, answer], np.r_[np.full_like(prompt, IGNORED), answer]
        else:
            inputs, labels = prompt, answer
        examples.append(Example(str(number), inputs, labels, (labels != IGNORED).astype(np.float32)))
    return examples


def reference(loss, examples, **options):
    """Each example alone through the model's own layers and loss, weighted by its trained tokens."""
    for layer in linear_attention_layers(loss.model):
        vars(layer).pop("forward", None)
    loss.model.zero_grad()
    total, count = 0.0, sum(example.trained_tokens for example in examples)
    for example in examples:
        inputs, labels = (torch.tensor(array)[None].long() for array in (example.input_ids, example.labels))
        part = loss.model(input_ids=inputs, labels=labels, **options).loss * example.trained_tokens / count
        part.backward()
        total += part.item()
    return total, taken_gradients(loss)


def computed(stepper, examples):
    return stepper.gradients(examples)["loss"], taken_gradients(stepper.loss)


def taken_gradients(loss):
    gradients = {name: each.grad for name, each in loss.model.named_parameters() if each.requires_grad}
    loss.model.zero_grad()
    return gradients


def assert_same_step(ours, plain, tolerance=2e-4):
    assert abs(ours[0] - plain[0]) <= tolerance / 20 * plain[0]
    assert ours[1].keys() == plain[1].keys()
    for name, gradient in plain[1].items():
        assert gradient.norm() > 0, name
        assert (ours[1][name] - gradient).norm() <= tolerance * gradient.norm(), name


if __name__ == "__main__":
    # Under torchrun: each rank holds its share of the step to the whole step.
    ranks = Ranks.join(plain_loss("llama").runtime, 2, sharded=False)
    for kind in ("llama", "qwen", "mt5"):
        loss = plain_loss(kind)
        for examples in (step_examples(loss), step_examples(loss)[:1]):
            for how in ({"batch_size": 2}, {"workers": 1}):
                assert_same_step(
                    computed(Stepper(loss, ranks=ranks, **how), examples), reference(loss, examples)
                )
        print(f"rank {ranks.rank} agrees on {kind}", flush=True)
    ranks.leave()
