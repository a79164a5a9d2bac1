"""The base model's files with the trained values in place of its own.

One rule covers every method: a tensor is written as the trained model computes with it, and one that
training left alone, or never loaded, keeps the base's bytes.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.integrations import dequantize_module_weight
from peft.utils.other import ModulesToSaveWrapper, TrainableTokensWrapper
from torch import nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.pytorch_utils import Conv1D

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.export.checkpoints import Checkpoint
from tiertune.files import Json, files_under, read_json, write_json
from tiertune.modeling.architecture import Model, classifier_settings, skeleton, text_model, unwrapped
from tiertune.modeling.experts import adapted_stacks
from tiertune.modeling.longlora import positions_of

_ADAPTER = "default"


def require_plain_weights(base: Path, tier: Tier) -> None:
    if read_json(base / "config.json").get("quantization_config"):
        raise UserError(
            f"{tier.model} is stored quantised, so there are no plain weights to merge into. "
            "Serve the adapter in final/, or train from the model that it was quantised from."
        )


def merged_tensors(
    trained: Model, base: Path, tier: Tier, dtype: torch.dtype, *, saw_images: bool = False
) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor of the merged model under the name that the base stores it by, computed on demand."""
    model, checkpoint = unwrapped(trained), Checkpoint(base)
    untouched = dict.fromkeys(checkpoint)
    seen: set[int] = set()
    # bitsandbytes turns GPT-2's transposed layers into plain ones.
    transposed = {name for name, layer in skeleton(base, tier).named_modules() if isinstance(layer, Conv1D)}
    skipped = set() if saw_images else _unused_towers(model)

    for name, parameter, value in _trained_values(model, "", skipped, transposed):
        is_tied = id(parameter) in seen
        seen.add(id(parameter))
        for stored, tensor in revert_weight_conversion(model, {name: value}).items():
            if stored not in checkpoint and stored.removeprefix(f"{model.base_model_prefix}.") in checkpoint:
                stored = stored.removeprefix(f"{model.base_model_prefix}.")
            if stored not in checkpoint:
                if not is_tied:
                    yield stored, tensor.to(dtype)
            elif not torch.equal(checkpoint[stored].to(tensor.dtype), tensor.cpu()):
                del untouched[stored]
                yield stored, tensor.to(dtype)
    # BART keeps a bias for each token in a buffer, which grows with the embeddings.
    buffers = dict(model.named_buffers(recurse=False))
    for name in untouched:
        yield name, buffers[name].to(checkpoint[name].dtype) if name in buffers else checkpoint[name]


def _unused_towers(model: Model) -> set[str]:
    """Text alone leaves a vision tower as it was, though QLoRA may have loaded it in 4 bits."""
    text, _ = text_model(model)
    parent = text.rpartition(".")[0]
    if not parent:
        return set()
    return {
        f"{parent}.{name}"
        for name, tower in model.get_submodule(parent).named_children()
        if not any(isinstance(layer, BaseTunerLayer) for layer in tower.modules())
    } - {text}


def _trained_values(
    module: Model, path: str, skipped: set[str], transposed: set[str]
) -> Iterator[tuple[str, nn.Parameter, torch.Tensor]]:
    """Each parameter under its name without PEFT's wrappers, with its value out of NF4 and adapted."""
    if path in skipped:
        return
    if isinstance(module, ModulesToSaveWrapper):
        module = module.modules_to_save[_ADAPTER]
    if isinstance(module, TrainableTokensWrapper):
        module = module.token_adapter
    layer = module.get_base_layer() if isinstance(module, BaseTunerLayer) else module
    adapters = dict(adapted_stacks(module)) or ({} if layer is module else {"weight": module})
    for name, parameter in layer.named_parameters(recurse=False):
        value = dequantize_module_weight(layer).detach() if name == "weight" else parameter.detach()
        if isinstance(adapter := adapters.get(name), TrainableTokensLayer):
            value = adapter.get_merged_weights([_ADAPTER]).detach()
        elif adapter is not None:
            value = value.float() + adapter.get_delta_weight(_ADAPTER).detach().float()
            if _ADAPTER in adapter.lora_magnitude_vector:
                inputs = 0 if isinstance(layer, Conv1D) else 1
                lengths = adapter.lora_magnitude_vector[_ADAPTER].weight.detach().unsqueeze(inputs)
                value = value * lengths / value.norm(dim=inputs, keepdim=True)
        if name == "weight" and path in transposed and not isinstance(layer, Conv1D):
            value = value.T
        yield f"{path}.{name}".lstrip("."), parameter, value
    for name, child in layer.named_children():
        yield from _trained_values(child, f"{path}.{name}".lstrip("."), skipped, transposed)


def copy_files(out: Path, from_base: Iterable[Path], tokenizer: Path) -> None:
    for name, path in ({path.name: path for path in from_base} | files_under(tokenizer)).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, out / name)


def update_configs(out: Path, trained: Model, tier: Tier, encoding: Encoding, dtype: torch.dtype) -> None:
    """Edits the base's own files, since transformers would drop the keys that only other runtimes read."""
    config = read_json(out / "config.json")
    text = config.get("text_config", config)
    for section in (config, text):
        for key in ("dtype", "torch_dtype"):
            section[key] = str(dtype).removeprefix("torch.")
    if encoding.vocabulary_size:
        for section in (config, text):
            if "vocab_size" in section:
                section["vocab_size"] = encoding.vocabulary_size
    if tier.method == "longlora":
        config |= _with_older_keys(positions_of(unwrapped(trained).config))
        # Or `truncation=True` would go on cutting at the base's context.
        length = {"model_max_length": config["max_position_embeddings"]}
        write_json(out / "tokenizer_config.json", read_json(out / "tokenizer_config.json") | length)
    if encoding.task == "classification":
        config["architectures"] = [type(unwrapped(trained)).__name__]
        config |= classifier_settings(encoding)
        text["pad_token_id"] = encoding.pad_token_id
    else:
        path = out / "generation_config.json"
        defaults = read_json(path) if path.exists() else unwrapped(trained).generation_config.to_diff_dict()
        # With this mark, transformers would rebuild the settings from config.json.
        defaults.pop("_from_model_config", None)
        stops = {"eos_token_id": encoding.stop_token_ids, "pad_token_id": encoding.pad_token_id}
        write_json(path, defaults | stops)
    write_json(out / "config.json", config)


def _with_older_keys(positions: Json) -> Json:
    """Where transformers 4, vLLM and llama.cpp's converter look."""
    scaling = dict(positions["rope_parameters"])
    theta = scaling.pop("rope_theta")
    return positions | {
        "rope_theta": theta,
        "rope_scaling": None if scaling["rope_type"] == "default" else scaling,
    }
