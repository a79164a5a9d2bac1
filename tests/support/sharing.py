"""Under torchrun: steps whose examples the ranks share. Prints how far each rank's are from one rank's."""

import json
import os
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from torch import is_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from support.architectures import ARCHITECTURES, DECODERS, write_architecture
from support.models import built_once, tiny_model
from support.steps import computed, plain_loss, reference, step_examples, strategy_for, with_long_memory
from support.vision import tiny_vision_model, write_image
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.modeling import sequence_parallel
from tiertune.modeling.sequence_parallel import SequenceGroup
from tiertune.objectives import objective_for
from tiertune.records import Record
from tiertune.tokens.base_model import load_prompts
from tiertune.tokens.encoder import Encoder
from tiertune.training.methods import LongLora
from tiertune.training.opening_check import check_shortcuts
from tiertune.training.ranks import Ranks
from tiertune.training.sharing import FAMILIES
from tiertune.training.step import enable_checkpointing

# With their prompts: 7, 63, 64, 65 and 130 tokens, so odd alone and odd together.
ANSWERS = (2, 57, 57, 57, 121)


def shared(loss, ranks, examples, **settings):
    loss.model.set_attn_implementation("sdpa")  # An earlier stepper has left its own.
    strategy = strategy_for(loss, ranks=ranks, **settings)
    stepper, check = check_shortcuts(strategy, loss.criterion, examples)
    assert stepper.loss.sequence_group is ranks.sequence_group and not check.turned_off
    return stepper


def distance(found, expected):
    """Of the loss, and of the worst parameter's whole gradient."""
    assert found[1].keys() == expected[1].keys()
    apart = [float((found[1][name] - each).norm() / each.norm()) for name, each in expected[1].items()]
    return {"loss": abs(found[0] / expected[0] - 1), "gradient": float(np.max(apart))}


def against_transformers(loss, ranks, answers=ANSWERS, checkpointing=False, **settings):
    examples = step_examples(with_long_memory(loss), answers)
    expected = reference(loss, examples)
    if loss.router_loss:
        expected = expected[0], reference(loss, examples, output_router_logits=True)[1]
    if checkpointing:
        enable_checkpointing(loss.model)
    stepper = shared(loss, ranks, examples, **settings)
    found = distance(computed(stepper, examples), expected)
    return found | {"held_out": abs(stepper.score(examples)["loss"] / expected[0] - 1)}


def against_one_rank(loss, ranks, examples, **settings):
    expected = computed(strategy_for(loss, **settings).stepper([]), examples)
    return distance(computed(shared(loss, ranks, examples, **settings), examples), expected)


def family(name, **sizes):
    with TemporaryDirectory() as folder, mock.patch.dict(ARCHITECTURES, {name: DECODERS[name] | sizes}):
        model = AutoModelForCausalLM.from_pretrained(write_architecture(name, folder))
    assert sizes.items() <= model.config.to_dict().items()
    return replace(plain_loss("llama"), model=model)


def families():
    uneven = {"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 72}
    three_keys = {"linear_num_key_heads": 3, "linear_num_value_heads": 6, "num_key_value_heads": 1}
    return {
        "9 heads": family("llama", **uneven),
        "9 heads, longlora": family("llama", **uneven),
        "3 linear heads": family("qwen3_5_moe_text", **three_keys),
        **{name: family(name) for name in FAMILIES if name in DECODERS},
    }


def objective(name, ranks):
    tier = Tier(model="tiny", objective=name, teacher="other" if name == "distill" else None)
    loss = with_long_memory(replace(plain_loss("qwen"), criterion=objective_for(tier)))
    # Other weights than the student's give the scores.
    scorer = replace(plain_loss("llama"), criterion=loss.criterion.scorer(256))
    examples = [
        replace(each, scores=scorer.per_token([each])[0].reshape(each.trained_tokens, -1).numpy())
        for each in step_examples(loss, ANSWERS[1:])
    ]
    return against_one_rank(loss, ranks, examples)


def longlora(loss, ranks):
    LongLora(loss.model, Tier(model="tiny", max_seq_length=136))
    return against_one_rank(loss, ranks, step_examples(loss, ANSWERS), method="longlora")


def images(kind, ranks, **settings):
    model = tiny_vision_model(kind)
    loss = with_long_memory(plain_loss(model, **settings))
    with TemporaryDirectory() as folder:
        for seed, size in enumerate([(40, 16), (24, 56)]):
            write_image(Path(folder, f"{seed}.png"), seed, size)
        encoder = Encoder(load_prompts(model, Tier(model="tiny", thinking=False), image_folder=Path(folder)))
        examples = []
        for question, files in {"Is <image> like <image>?": ["0.png", "1.png"], "Stage?": None}.items():
            turns = [{"role": "user", "content": question}, {"role": "assistant", "content": "II"}]
            examples += encoder.encode(Record(question, "scans", turns, images=files)).examples
        row = np.concatenate([each.input_ids for each in examples]) == loss.model.config.image_token_id
        assert all(stretch.any() for stretch in np.array_split(row, 2))
        return against_one_rank(loss, ranks, examples)


def nothing_arrives(exchange):
    return lambda self, rows, *counts: exchange(self, rows * (self.rank == 1), *counts)


def gradients_stay(backward):
    return staticmethod(lambda ctx, to_output: (0.5 * backward(ctx, to_output)[0], None, None, None))


def with_fault(kind, ranks, owner, name, spoil):
    loss = with_long_memory(plain_loss(kind))
    examples = step_examples(loss, ANSWERS)
    expected, stepper = reference(loss, examples), shared(loss, ranks, examples)
    with mock.patch.object(owner, name, spoil(getattr(owner, name))):
        found = distance(computed(stepper, examples), expected)
        try:
            shared(loss, ranks, examples)
        except UserError as refusal:
            found["refusal"] = str(refusal)
    return found


class LiveTensors(TorchDispatchMode):
    """Counts what operations return, until it is freed. Resident memory varies from run to run."""

    def __init__(self):
        super().__init__()
        self.bytes = self.peak = 0

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        given, returned = (
            {id(storage := leaf.untyped_storage()): storage for leaf in tree_leaves(tree) if is_tensor(leaf)}
            for tree in ((args, kwargs), result)
        )
        for new in (returned[key] for key in returned.keys() - given.keys()):
            self._add(new.nbytes())
            weakref.finalize(new, self._add, -new.nbytes())
        return result

    def _add(self, count):
        self.bytes += count
        self.peak = max(self.peak, self.bytes)


def peak_bytes(stepper, examples):
    stepper.loss.model.zero_grad()
    with LiveTensors() as live:
        stepper.gradients(examples)
    return live.peak


def wider(kind):
    """Wide and deep enough that the layers' activations outweigh the logits."""

    def write(folder):
        sizes = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
        config = AutoConfig.from_pretrained(tiny_model(kind), **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)

    return built_once(f"wider_{kind}", write, Path(__file__))


def memory(folder, ranks, checkpointing):
    loss = plain_loss(folder)
    examples = step_examples(loss, [3072 - 5])
    if checkpointing:
        enable_checkpointing(loss.model)
    alone = strategy_for(loss, batching="packed")
    one_rank = peak_bytes(alone.stepper(alone.shortcuts), examples)
    return peak_bytes(shared(loss, ranks, examples), examples) / one_rank


def steps(ranks):
    for kind in ("llama", "qwen"):
        yield f"{kind} full", against_transformers(plain_loss(kind, method="full"), ranks)
        yield f"{kind} checkpointed", against_transformers(plain_loss(kind), ranks, checkpointing=True)
        # Only the last rank has a trained token, and of 2 x 2 ranks two have no example.
        yield f"{kind} one token", against_transformers(plain_loss(kind), ranks, [1], batching="per_example")
    yield "multimodal", against_transformers(plain_loss("qwen_multimodal", method="qlora"), ranks)
    yield "dpo", objective("dpo", ranks)
    yield "longlora", longlora(plain_loss("llama", method="longlora"), ranks)


def on_two(ranks, losses):
    others = {
        "distill": objective("distill", ranks),
        "images": images("idefics3", ranks),
        "images, trained tower": images("qwen", ranks, train_vision=True),
        "9 heads, longlora": longlora(losses.pop("9 heads, longlora"), ranks),
        "longlora, data-parallel": longlora(
            plain_loss("llama", method="longlora"), replace(ranks, sequence_group=None)
        ),
        **{name: against_transformers(loss, ranks, (9, 21)) for name, loss in losses.items()},
    }
    faults = [
        (SequenceGroup, "_exchange", nothing_arrives),
        (sequence_parallel._AllToAll, "backward", gradients_stay),
    ]
    kinds = ("llama", "qwen")
    return {
        "steps": dict(steps(ranks)) | others,
        "faults": [with_fault(kind, ranks, *fault) for kind in kinds for fault in faults],
    }


def on_four(ranks):
    four = replace(ranks, sequence_group=SequenceGroup(ranks.rank, 4, None))
    return {"steps": dict(steps(ranks)) | {"4 share": against_transformers(plain_loss("llama"), four)}}


if __name__ == "__main__":
    count, measures_memory = int(os.environ["WORLD_SIZE"]), sys.argv[1:] == ["memory"]
    # Once the ranks have joined, transformers lets only the first save a model.
    losses = families() if count == 2 and not measures_memory else {}
    measured = {kind: wider(kind) for kind in ("llama", "qwen") if measures_memory}
    for kind in ("llama", "qwen", "qwen_multimodal"):
        tiny_model(kind)
    for kind in ("idefics3", "qwen"):
        tiny_vision_model(kind)
    ranks = Ranks.join(plain_loss("llama").runtime, count, sharded=False, sequence_parallel=2)
    if measures_memory:
        found = {
            f"{kind} {on}": memory(folder, ranks, on)
            for kind, folder in measured.items()
            for on in (False, True)
        }
    else:
        found = on_two(ranks, losses) if count == 2 else on_four(ranks)
    found = ranks.gather(found)
    if ranks.is_first:
        print(json.dumps(found))
    ranks.leave()
