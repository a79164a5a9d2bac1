"""What AdaLoRA, LISA and LongLoRA do around a step. The other methods do nothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.optim import Optimizer

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.modeling.architecture import Model, text_layers
from tiertune.training import shifted_groups
from tiertune.training.sampler import draw

_EXCERPT_GROUP_TOKENS = 24


class Method:
    def as_in_a_step(self) -> AbstractContextManager[None]:
        """For the opening check: its short excerpts are computed as a step's examples are."""
        return nullcontext()

    def before_step(self, step: int, optimizer: Optimizer) -> None:
        pass

    def add_penalty(self) -> None:
        """Add the gradient of any term that depends on the weights alone, once for the whole step."""

    def after_update(self, step: int) -> Json:
        """Called while the step's gradients are still there. Returns what to add to its metrics."""
        return {}

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


class Lisa(Method):
    """Trains the embeddings, the head and a few layers, drawn anew every so many steps."""

    def __init__(self, model: Model, tier: Tier, seed: int) -> None:
        self._layers, self._tier, self._seed = list(text_layers(model).values()), tier, seed
        if tier.lisa_layers > len(self._layers):
            raise UserError(f"`lisa_layers` is {tier.lisa_layers}, and {tier.model} has {len(self._layers)}.")

    @contextmanager
    def as_in_a_step(self) -> Iterator[None]:
        for number, layer in enumerate(self._layers):
            layer.requires_grad_(number in self._active(1))
        yield
        for layer in self._layers:
            layer.requires_grad_(True)

    def before_step(self, step: int, optimizer: Optimizer) -> None:
        active = self._active(step)
        for number, layer in enumerate(self._layers):
            layer.requires_grad_(number in active)
            if number not in active:
                # The saving in memory is the method's point.
                for parameter in layer.parameters():
                    optimizer.state.pop(parameter, None)

    def after_update(self, step: int) -> Json:
        return {"active_layers": self._active(step)}

    def _active(self, step: int) -> list[int]:
        period = (step - 1) // self._tier.lisa_interval_steps
        order = sorted(range(len(self._layers)), key=lambda layer: draw(self._seed, "lisa", period, layer))
        return sorted(order[: self._tier.lisa_layers])


class AdaLora(Method):
    """Moves rank to the projections that need it. PEFT does that only when told to at each step."""

    _SCORES = ("ipt", "exp_avg_ipt", "exp_avg_unc")

    def __init__(self, model: Model) -> None:
        self._tuner, self._config = model.base_model, model.peft_config["default"]

    def add_penalty(self) -> None:
        grams = [
            weight @ weight.T if "lora_A" in name else weight.T @ weight
            for name, weight in self._tuner.named_parameters()
            if "lora_A" in name or "lora_B" in name
        ]
        distances = [(gram - torch.eye(len(gram), device=gram.device)).norm() for gram in grams]
        (self._config.orth_reg_weight * torch.stack(distances).mean()).backward()

    def after_update(self, step: int) -> Json:
        if self._config.init_r > self._config.target_r:
            if not self._tuner.rankallocator.ipt and not self._config.rank_pattern:
                # On a very short run the last allocation may also be the first, and needs scores.
                self._tuner.rankallocator.update_ipt(self._tuner.model)
            self._tuner.update_and_allocate(step)
        kept = [sum(ranks) for ranks in (self._config.rank_pattern or {}).values()]
        return {"mean_rank": sum(kept) / len(kept) if kept else self._config.init_r}

    def state(self) -> dict[str, Any]:
        scores = {name: getattr(self._tuner.rankallocator, name) for name in self._SCORES}
        return scores | {"rank_pattern": self._config.rank_pattern}

    def restore(self, state: dict[str, Any]) -> None:
        self._config.rank_pattern = state["rank_pattern"]
        device = next(self._tuner.parameters()).device
        for name in self._SCORES:
            setattr(
                self._tuner.rankallocator, name, {key: score.to(device) for key, score in state[name].items()}
            )


class LongLora(Method):
    """Attends within shifted groups while the model is in training mode."""

    def __init__(self, model: Model, tier: Tier) -> None:
        self._config, self._group = model.config, shifted_groups.group_tokens(tier.max_seq_length)
        setattr(self._config, shifted_groups.GROUP, self._group)

    @contextmanager
    def as_in_a_step(self) -> Iterator[None]:
        setattr(self._config, shifted_groups.GROUP, min(self._group, _EXCERPT_GROUP_TOKENS))
        yield
        setattr(self._config, shifted_groups.GROUP, self._group)


def method_for(model: Model, tier: Tier, seed: int) -> Method:
    if tier.method == "longlora":
        return LongLora(model, tier)
    if tier.method == "lisa":
        return Lisa(model, tier, seed)
    return AdaLora(model) if tier.method == "adalora" else Method()
