"""A tier's base and tuned models, loaded by transformers from local folders."""

import os
from pathlib import Path

import torch
from peft import PeftModel
from safetensors import SafetensorError

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.modeling.architecture import (
    Model,
    auto_class,
    classifier_settings,
    is_wrongly_called_tied,
    read_config,
    skeleton,
    text_layers,
)
from tiertune.modeling.device import Runtime
from tiertune.modeling.experts import use_shared_experts
from tiertune.modeling.kernels import PLAIN, fastest_kernels, use_kernels
from tiertune.modeling.longlora import embeddings_and_norms
from tiertune.modeling.nf4 import confirm_nf4, expand_if_it_fits, nf4_config


def load_base(
    folder: Path, tier: Tier, runtime: Runtime, encoding: Encoding, *, seed: int = 0, training: bool = False
) -> Model:
    """The model as training starts from it: NF4 under QLoRA, and without an adapter.

    `seed` fixes a classifier's new head. `training` leaves the kernels to the run, which checks them first.
    """
    config = read_config(folder, tier)
    if encoding.task == "classification":
        config.update(classifier_settings(encoding))
        config.get_text_config().pad_token_id = encoding.pad_token_id
    quantization = None
    if tier.quantized:
        quantization = nf4_config(runtime, skeleton(folder, tier), classifier=tier.task == "classification")
    torch.manual_seed(seed)
    try:
        model, report = auto_class(config, tier).from_pretrained(
            folder,
            config=config,
            # Weights that are themselves trained stay in fp32: bf16 would round small updates away.
            dtype=runtime.dtype if tier.has_adapter else torch.float32,
            # Shards go to their GPUs when the model is split.
            device_map={"": "cpu" if tier.sharding == "fsdp" and _is_rank() else runtime.device},
            quantization_config=quantization,
            trust_remote_code=tier.trust_remote_code,
            ignore_mismatched_sizes=encoding.task == "classification",
            output_loading_info=True,
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights of {tier.model} in {folder} cannot be read: {error}") from None
    layers = tuple(f"{name}." for name in text_layers(model))
    missing = [
        key for key in report["missing_keys"] if encoding.task != "classification" or key.startswith(layers)
    ]
    if missing:
        raise UserError(
            f"{tier.model} lacks {len(missing)} tensors that its config needs, such as {min(missing)}."
        )
    if encoding.vocabulary_size:
        _grow_embeddings(model, encoding.vocabulary_size)
    if tier.method == "longlora":
        # PEFT trains and loads copies of these, in the type that they have here.
        for module in embeddings_and_norms(model).values():
            module.float()
    if tier.quantized:
        confirm_nf4(model)
        if tier.fast_path:
            expand_if_it_fits(model, runtime)
    return model.eval() if training else with_kernels(model.eval(), tier, runtime)


def with_kernels(model: Model, tier: Tier, runtime: Runtime) -> Model:
    return use_kernels(model, fastest_kernels(model, runtime) if tier.fast_path else PLAIN)


def load_tuned(base_folder: Path, trained: Path, tier: Tier, runtime: Runtime, encoding: Encoding) -> Model:
    """`trained` holds an adapter or a full model. Under `disable_adapter()` the former is the base again."""
    if not tier.has_adapter:
        return load_base(trained, tier, runtime, encoding)
    model = PeftModel.from_pretrained(load_base(base_folder, tier, runtime, encoding), trained)
    return use_shared_experts(model).eval()


@torch.no_grad()
def _grow_embeddings(model: Model, size: int) -> None:
    """A new token starts as the mean of the others, which leaves the model's predictions as they were."""
    known = len(model.get_input_embeddings().weight)
    if known >= size:
        return
    # Resizing ties what the config calls tied, and would throw a trained output layer away.
    if untied := is_wrongly_called_tied(model):
        model.config.tie_word_embeddings = False
    model.resize_token_embeddings(size, mean_resizing=False)
    if untied:
        model.config.tie_word_embeddings = True
    for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
        for parameter in layer.parameters():
            parameter[known:] = parameter[:known].mean(0, dtype=torch.float32)


def _is_rank() -> bool:
    return "LOCAL_RANK" in os.environ
