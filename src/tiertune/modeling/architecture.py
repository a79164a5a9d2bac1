"""Finds the parts of a model from its structure, so that no family needs a table of names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig
from transformers.pytorch_utils import Conv1D

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.modeling.longlora import stretch_positions

Model = Any
"""A transformers model, bare or wrapped by PEFT."""

_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def read_config(folder: Path, tier: Tier) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=tier.trust_remote_code)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{tier.model} runs Python code of its own. If you trust it, set `trust_remote_code: true`."
            ) from None
        raise UserError(
            f"{tier.model} is not a model that transformers can load: {_first_line(error)}"
        ) from None
    if tier.method == "longlora":
        stretch_positions(config, tier)
    return config


def auto_class(config: Any, tier: Tier) -> Any:
    """The class that the checkpoint was published for, whose names its adapters must use."""
    if tier.task == "classification":
        return transformers.AutoModelForSequenceClassification
    if config.is_encoder_decoder != (tier.task == "seq2seq"):
        task = "seq2seq" if config.is_encoder_decoder else "chat"
        raise UserError(f"{tier.model} cannot be trained with `task: {tier.task}`. Set `task: {task}`.")
    if tier.task == "seq2seq":
        return transformers.AutoModelForSeq2SeqLM
    multimodal = getattr(config, "vision_config", None) is not None
    return transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM


def classifier_settings(encoding: Encoding) -> dict[str, Any]:
    """What a classifier's config says of its outputs."""
    problems = {None: None, "multi_label": "multi_label_classification", "regression": "regression"}
    return {
        "id2label": dict(enumerate(encoding.classes)),
        "label2id": {name: number for number, name in enumerate(encoding.classes)},
        "problem_type": problems[encoding.problem_type],
    }


def skeleton(folder: Path, tier: Tier) -> Model:
    """The model's modules and shapes, from its config alone and in no memory."""
    config = read_config(folder, tier)
    try:
        with torch.device("meta"):
            return auto_class(config, tier).from_config(config, trust_remote_code=tier.trust_remote_code)
    except ValueError as error:
        raise UserError(f"{tier.model} does not suit `task: {tier.task}`: {_first_line(error)}") from None


def unwrapped(model: Model) -> Model:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def text_model(model: Model) -> tuple[str, nn.Module]:
    """The part without a vision tower or an output layer, and its name."""
    model = unwrapped(model)
    multimodal = getattr(model.config, "vision_config", None) is not None
    part = model.get_decoder() if multimodal else model.base_model
    if part is model:  # Llama 4's text class names a base model that it does not have.
        part = next(
            (each for each in model.children() if isinstance(each, transformers.PreTrainedModel)), model
        )
    return next((name, module) for name, module in model.named_modules() if module is part)


def vision_tower(model: Model) -> dict[str, nn.Module]:
    """All of a multimodal model that turns pixels into features, its connector too, by name."""
    model, text = unwrapped(model), text_model(model)[1]
    if getattr(model.config, "vision_config", None) is None:
        return {}
    parts = model.base_model.named_children()
    return {f"{model.base_model_prefix}.{name}": part for name, part in parts if part is not text}


def vision_projections(model: Model) -> dict[str, nn.Module]:
    return {
        name: module
        for prefix, part in vision_tower(model).items()
        for name, module in part.named_modules(prefix=prefix)
        if isinstance(module, nn.Linear)
    }


def vision_layers(model: Model) -> dict[str, nn.Module]:
    """The repeated blocks of the tower, by name."""
    return {name: layer for part in vision_tower(model).items() for name, layer in _repeated(*part)}


def patches_per_token(model: Model) -> int:
    """How many of the tower's positions are merged into one of the text model's."""
    config = model.config
    side = getattr(config, "scale_factor", None) or getattr(config.vision_config, "spatial_merge_size", 1)
    return int(side) ** 2


def text_layers(model: Model) -> dict[str, nn.Module]:
    """The repeated blocks of the text model, an encoder's too, by name."""
    return dict(_repeated(*text_model(model)))


def projections(model: Model) -> dict[str, nn.Module]:
    """Every attention and feed-forward projection of the text model, by name."""
    skipped = {*routers(model), *bypassed(model)}
    return {
        name: module
        for prefix, layer in text_layers(model).items()
        for name, module in layer.named_modules(prefix=prefix)
        if isinstance(module, nn.Linear | Conv1D) and name not in skipped
    }


def routers(model: Model) -> list[str]:
    """The linear layers that choose among experts. They are left alone: a small error picks another."""
    return [
        name
        for prefix, layer in text_layers(model).items()
        for block, parent in layer.named_modules(prefix=prefix)
        if hasattr(parent, "experts")
        for leaf in ("router", "gate")
        if isinstance(router := getattr(parent, leaf, None), nn.Module)
        for name, module in router.named_modules(prefix=f"{block}.{leaf}")
        if isinstance(module, nn.Linear)
    ]


def bypassed(model: Model) -> list[str]:
    """The projections whose weights Mamba's layers read without calling them, so past any adapter."""
    if model.config.model_type not in _MAMBAS:
        return []
    return [name for name, _ in unwrapped(model).named_modules() if name.endswith((".out_proj", ".dt_proj"))]


def expert_weights(model: Model) -> dict[str, nn.Parameter]:
    """The projections of a mixture's experts, where each is one stack with a matrix for every expert."""
    return {
        f"{name}.{leaf}": parameter
        for prefix, layer in text_layers(model).items()
        for name, module in layer.named_modules(prefix=prefix)
        if "expert" in type(module).__name__.lower()
        for leaf, parameter in module.named_parameters(recurse=False)
        if parameter.ndim > 1 and "bias" not in leaf
    }


def new_head(classifier: Model) -> list[str]:
    """All that a classifier trains from nothing, such as DistilBERT's `pre_classifier` and BERT's pooler."""
    body = classifier.base_model
    return [
        name
        for name, module in classifier.named_modules()
        if (name and "." not in name and module is not body) or module is getattr(body, "pooler", None)
        if any(True for _ in module.parameters())
    ]


def is_wrongly_called_tied(model: Model) -> bool:
    """T5's config always says that the output layer is the embeddings. In FLAN-T5 and mT5 it is not."""
    head, said = model.get_output_embeddings(), getattr(model.config, "tie_word_embeddings", False)
    return bool(said and head is not None and head.weight is not model.get_input_embeddings().weight)


def stretches_positions(model: Model, length: int) -> bool:
    """Whether an example this long makes the rotary embedding rewrite its frequencies, as Phi-3's does.

    Two threads cannot then use the model at once, and a token's keys depend on how many tokens follow it.
    """
    configs = (
        module.config
        for module in model.modules()
        if getattr(module, "rope_type", None) in ("dynamic", "longrope")
    )
    return any(
        length
        > config.rope_parameters.get("original_max_position_embeddings", config.max_position_embeddings)
        for config in configs
    )


def _repeated(prefix: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        path = f"{prefix}.{name}".lstrip(".")
        if isinstance(module, nn.ModuleList):
            yield path, child
        else:
            yield from _repeated(path, child)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
