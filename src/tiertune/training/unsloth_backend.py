"""Loading through Unsloth, which brings its own kernels on a GPU."""

from importlib import import_module

import torch

from tiertune.errors import UserError
from tiertune.examples import Encoding, untrained_tokens
from tiertune.modeling.architecture import Model
from tiertune.modeling.device import Runtime
from tiertune.modeling.nf4 import confirm_nf4, expand_if_it_fits
from tiertune.training.spec import TrainSpec


def load_with_unsloth(spec: TrainSpec, runtime: Runtime, targets: list[str], checkpointing: bool) -> Model:
    """The base model with a fresh adapter on `targets`."""
    from unsloth import FastLanguageModel

    tier = spec.tier
    if untrained_tokens(spec.tokens) or Encoding.read(spec.tokens / "encoding.json").experts:
        raise UserError(
            f"{tier.model} has experts or tokens that it never learnt, and Unsloth would leave those "
            "untrained. Set `backend: transformers`."
        )
    shared = {
        "max_seq_length": tier.max_seq_length,
        "use_gradient_checkpointing": "unsloth" if checkpointing else False,
        "random_state": spec.seed,
    }
    # The tokenizer that comes with it, on a GPU wrapped in a multimodal processor, is not needed: the
    # tokens were made by the encode stage.
    model, _ = FastLanguageModel.from_pretrained(
        str(spec.model_folder),
        dtype=runtime.dtype,
        load_in_4bit=tier.quantized,
        device_map={"": runtime.device},
        trust_remote_code=tier.trust_remote_code,
        use_exact_model_name=True,
        **shared,
    )
    if (loaded := model.get_input_embeddings().weight.dtype) != runtime.dtype:
        raise UserError(f"Unsloth loaded {loaded} and not {runtime.precision}. Set `backend: transformers`.")
    if tier.quantized:
        confirm_nf4(model)
        if tier.fast_path:
            expand_if_it_fits(model, runtime)
    model = FastLanguageModel.get_peft_model(
        model,
        r=tier.lora_r,
        lora_alpha=tier.lora_alpha,
        lora_dropout=tier.lora_dropout,
        use_rslora=tier.use_rslora,
        bias="none",
        target_modules=targets,
        **shared,
    )
    model.for_training(use_gradient_checkpointing=shared["use_gradient_checkpointing"])
    return model


def forget_earlier_passes() -> None:
    """As Unsloth's own trainer does before its first step, so that no graph or buffer fits only those."""
    torch.compiler.reset()
    import_module("unsloth_zoo.gradient_checkpointing").reset_unsloth_gradient_checkpointing_buffers()
