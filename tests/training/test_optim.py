"""Optimizers and schedules are transformers' own, and LoRA+ is PEFT's."""

import copy
from typing import get_args

import pytest
import torch
from peft.optimizers import create_loraplus_optimizer
from transformers import Trainer, TrainingArguments, get_scheduler

from support.steps import plain_loss
from tiertune.config import Tier
from tiertune.config.tier import Optimizer, Scheduler
from tiertune.errors import UserError
from tiertune.training.optim import OPTIMIZERS, make_optimizer, schedule
from tiertune.training.sampler import Sampler

OPTIONS = {
    "cosine_with_restarts": {"num_cycles": 2},
    "cosine_with_min_lr": {"min_lr_rate": 0.1},
    "cosine_warmup_with_min_lr": {"min_lr_rate": 0.1},
    "warmup_stable_decay": {"num_decay_steps": 5},
}


def optimizer_of(model, **settings):
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    return make_optimizer(model, trained, Tier(model="any", **settings))


def stepped(model, optimizer, *seeds):
    for seed in seeds:
        torch.manual_seed(seed)
        model.weight.grad = torch.randn_like(model.weight)
        optimizer.step()
    return model.weight


@pytest.mark.parametrize("name", [name for name in get_args(Optimizer) if "paged" not in name])
def test_an_optimizer_is_that_of_transformers_and_resumes(name, tmp_path):
    ours = torch.nn.Linear(128, 64, bias=False)
    theirs, settings = copy.deepcopy(ours), {"learning_rate": 0.01, "weight_decay": 0.01}
    optim = name.replace("adamw", "adamw_torch_fused") if name == "adamw" else name
    kind, options = Trainer.get_optimizer_cls_and_kwargs(TrainingArguments(tmp_path, optim=optim, **settings))
    expected = stepped(theirs, kind([{"params": [theirs.weight], "weight_decay": 0.01}], **options), 0, 1, 2)

    stepped(ours, first := optimizer_of(ours, optimizer=name, **settings), 0)
    torch.save(first.state_dict(), tmp_path / "state.pt")
    second = optimizer_of(ours, optimizer=name, **settings)
    second.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert torch.equal(stepped(ours, second, 1, 2), expected)


def test_the_config_offers_each_optimizer_that_there_is():
    assert set(get_args(Optimizer)) == set(OPTIMIZERS)


@pytest.mark.parametrize("name", get_args(Scheduler))
def test_a_schedule_is_that_of_transformers(name):
    options = OPTIONS.get(name, {})
    tier = Tier(model="any", scheduler=name, scheduler_options=options, warmup_fraction=0.2, max_steps=20)
    ours, theirs = (optimizer_of(torch.nn.Linear(2, 2)) for _ in range(2))
    set_rates = schedule(ours, tier, Sampler(list(map(str, range(999))), tier, 0))
    scheduler = get_scheduler("constant_with_warmup" if name == "constant" else name, theirs, 4, 20, options)
    for step in range(20):
        set_rates(step)
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"])
        theirs.step()
        scheduler.step()


@pytest.mark.parametrize(
    "settings", [{"scheduler": "warmup_stable_decay"}, {"scheduler_options": {"powr": 2}}]
)
def test_a_missing_or_unknown_option_is_named(settings):
    tier = Tier(model="any", **settings)
    with pytest.raises(UserError, match=r"scheduler_options.*(num_decay_steps|powr)"):
        schedule(optimizer_of(torch.nn.Linear(2, 2)), tier, Sampler(["row"], tier, 0))


def test_lora_plus_gives_each_weight_the_rate_that_peft_does():
    model, tier = plain_loss("llama").model, Tier(model="any", scheduler="constant", warmup_fraction=0)
    ours = optimizer_of(model, loraplus_lr_ratio=16)
    schedule(ours, tier, Sampler(["row"], tier, 0))(1)
    theirs = create_loraplus_optimizer(model, torch.optim.AdamW, lr=tier.learning_rate, loraplus_lr_ratio=16)
    rates = [
        {each: group["lr"] for group in one.param_groups for each in group["params"]}
        for one in (ours, theirs)
    ]
    assert rates[0] == rates[1] and len(set(rates[0].values())) == 2
