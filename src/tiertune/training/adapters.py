"""LoRA and AdaLoRA adapters: where they go, and saving them under the published model's names."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from peft import AdaLoraConfig, LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer, ParamWrapper
from safetensors.torch import load_file, save_file

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import read_json, write_json
from tiertune.modeling.architecture import (
    Model,
    expert_weights,
    is_wrongly_called_tied,
    new_head,
    projections,
    text_model,
    unwrapped,
    vision_projections,
)
from tiertune.modeling.experts import use_shared_experts
from tiertune.modeling.longlora import POSITIONS, embeddings_and_norms, positions_of

log = logging.getLogger(__name__)

_TASK_TYPES = {"chat": "CAUSAL_LM", "seq2seq": "SEQ_2_SEQ_LM", "classification": "SEQ_CLS"}
_PEFT_PREFIX = "base_model.model."


def adapted_modules(shapes: Model, tier: Tier) -> list[str]:
    """The full names, in the published model, of the projections that get an adapter."""
    tower = list(vision_projections(shapes)) if tier.train_vision else []
    return [*tower, *_chosen(list(projections(shapes)), shapes, tier)]


def adapted_experts(shapes: Model, tier: Tier) -> list[str]:
    """The full names of the stacks of experts that get one."""
    stacks = _chosen(list(expert_weights(shapes)), shapes, tier)
    if any(unwrapped(shapes).get_parameter(name).ndim != 3 for name in stacks):
        others = ", ".join(sorted(set(map(_leaf, projections(shapes)))))
        raise UserError(
            f"The experts of {tier.model} are stored in a form that takes no adapter. Set `method: full`, "
            f"or `target_modules: [{others}]` to leave them as they are."
        )
    if stacks and tier.method == "adalora":
        raise UserError(f"AdaLoRA cannot adapt the experts of {tier.model}. Set `method: lora` or `qlora`.")
    if stacks and tier.use_dora:
        raise UserError(f"DoRA cannot adapt the experts of {tier.model}. Remove `use_dora`.")
    return stacks


def _chosen(names: list[str], shapes: Model, tier: Tier) -> list[str]:
    if tier.target_modules is None:
        return names
    known = [*projections(shapes), *expert_weights(shapes)]
    targets = list(tier.target_modules)
    # The classic names still mean the feed-forward layer where its two inputs are one stack of experts.
    if {"gate_proj", "up_proj"} <= {*targets} and "gate_up_proj" in map(_leaf, expert_weights(shapes)):
        targets = [
            each for each in targets if each not in ("gate_proj", "up_proj") or each in map(_leaf, known)
        ]
        targets.append("gate_up_proj")
    for target in targets:
        if not any(_matches(name, [target]) for name in known):
            leaves = ", ".join(sorted(set(map(_leaf, known))))
            raise UserError(
                f"`target_modules`: {tier.model} has no '{target}'. Its projections are: {leaves}."
            )
    return [name for name in names if _matches(name, targets)]


def target_modules(shapes: Model, tier: Tier) -> list[str]:
    """Short names such as `q_proj`, which vLLM expects, unless they would also match something else.

    That is a vision tower's projection, or a stack of experts, which PEFT would find by such a name.
    """
    wanted = adapted_modules(shapes, tier)
    leaves = sorted({_leaf(name) for name in wanted})
    matched = [name for name, _ in shapes.named_modules() if _matches(name, leaves)]
    return leaves if matched == wanted and not expert_weights(shapes) else sorted(wanted)


def attach(
    model: Model, tier: Tier, targets: list[str], seed: int, steps: int, tokens: Sequence[int] = ()
) -> Model:
    """`tokens` are those whose rows in the embeddings and the output layer are trained too."""
    experts = adapted_experts(model, tier)
    if tokens and is_wrongly_called_tied(model):
        raise UserError(
            f"{tier.model} has new tokens to learn, and PEFT would mistake its output layer for "
            "its embeddings. Set `method: full`."
        )
    shared = {
        "task_type": _TASK_TYPES[tier.task],
        "target_modules": targets,
        "lora_alpha": tier.lora_alpha,
        # PEFT has no dropout for experts, and refuses a config with both.
        "lora_dropout": 0.0 if experts else tier.lora_dropout,
        "target_parameters": experts or None,
        "trainable_token_indices": _token_rows(model, list(tokens)) if tokens else None,
    }
    if tier.task == "classification":
        shared["modules_to_save"] = [_leaf(name) for name in new_head(model)]
    if tier.method == "longlora":
        shared |= _trained_whole(model, list(tokens))
    if tier.method == "adalora":
        config = AdaLoraConfig(
            init_r=tier.adalora_initial_r or -(-3 * tier.lora_r // 2),
            target_r=tier.lora_r,
            total_step=steps,
            tinit=steps // 10,
            tfinal=steps // 5,
            **shared,
        )
    else:
        config = LoraConfig(r=tier.lora_r, use_dora=tier.use_dora, use_rslora=tier.use_rslora, **shared)
    torch.manual_seed(seed)
    model = use_shared_experts(get_peft_model(model, config))
    if experts and tier.lora_dropout:
        log.warning("`lora_dropout` applies to every adapted projection but the experts.")
        for module in model.modules():
            if isinstance(module, LoraLayer) and not isinstance(module, ParamWrapper):
                module.lora_dropout["default"] = torch.nn.Dropout(tier.lora_dropout)
    return model


def _trained_whole(model: Model, tokens: list[int]) -> dict[str, object]:
    """A tied output layer follows the embeddings. Any other still needs its rows for new tokens."""
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    return {
        "modules_to_save": list(embeddings_and_norms(model)),
        "ensure_weight_tying": tied,
        "trainable_token_indices": {"lm_head": tokens} if tokens and not tied else None,
    }


def _token_rows(model: Model, tokens: list[int]) -> list[int] | dict[str, list[int]]:
    """Given a list, PEFT trains the embeddings and whatever is tied to them."""
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if head is None or head.weight is embeddings.weight:
        return tokens
    return {
        name: tokens
        for name, module in model.named_modules()
        if module is head or getattr(module, "weight", None) is embeddings.weight
    }


def confirm_coverage(model: Model, shapes: Model, tier: Tier) -> None:
    """A loader may pass over projections that it does not know."""
    rename = _renaming(model, shapes)
    adapted = {
        rename(name).replace(".base_layer", "")
        + (f".{module.parameter_name}" if isinstance(module, ParamWrapper) else "")
        for name, module in unwrapped(model).named_modules()
        if isinstance(module, LoraLayer)
    }
    if differing := adapted ^ {*adapted_modules(shapes, tier), *adapted_experts(shapes, tier)}:
        raise UserError(
            f"The backend adapted other projections than the config names, such as {min(differing)}. "
            "Set `backend: transformers`."
        )


def save_adapter(model: Model, shapes: Model, tier: Tier, folder: Path) -> None:
    """An adapter saved from a text-only class would load onto the multimodal one and do nothing."""
    if tier.method == "adalora":
        # Pruned ranks stay, as zeros: PEFT cannot load a projection that was pruned to nothing.
        model.peft_config["default"].rank_pattern = None
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)

    saved = load_file(weights := folder / "adapter_model.safetensors")
    tensors = {
        published: saved[key].clone() for published, key in published_keys(model, shapes, saved).items()
    }
    save_file(tensors, weights, metadata={"format": "pt"})

    # PEFT writes its lists from sets, and the base model as this machine's path to it.
    config = read_json(folder / "adapter_config.json")
    config |= {
        "target_modules": target_modules(shapes, tier),
        "base_model_name_or_path": None,
        "auto_mapping": None,
    }
    config["modules_to_save"] = sorted(set(config["modules_to_save"] or ())) or None
    if config["target_parameters"]:
        config["target_parameters"].sort()
    write_json(folder / "adapter_config.json", config)
    if tier.method == "longlora":
        write_json(folder / POSITIONS, positions_of(model.config))


def published_keys(model: Model, shapes: Model, keys: Iterable[str]) -> dict[str, str]:
    """The keys of this model's adapter, each under the key that it has on the published class."""
    rename = _renaming(model, shapes)
    return {_PEFT_PREFIX + rename(key.removeprefix(_PEFT_PREFIX)): key for key in keys}


def _renaming(model: Model, shapes: Model) -> Callable[[str], str]:
    """From a name in the class that was trained to the same thing's name in the published class."""
    trained, published = text_model(model)[0], text_model(shapes)[0]
    return lambda name: published + name.removeprefix(trained) if name.startswith(f"{trained}.") else name


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _matches(name: str, targets: list[str]) -> bool:
    return any(name == target or name.endswith(f".{target}") for target in targets)
