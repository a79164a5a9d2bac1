"""An adapter that goes on training: its weights take the place of a new adapter's."""

from pathlib import Path

from peft import get_peft_model_state_dict, set_peft_model_state_dict
from peft.utils import load_peft_weights

from tiertune.errors import UserError
from tiertune.examples import untrained_tokens
from tiertune.files import read_json
from tiertune.modeling.architecture import Model
from tiertune.training.adapters import published_keys
from tiertune.training.spec import TrainSpec

_WAY_OUT = "To train another kind of adapter on top of it, start from its merged model."


def trained_tokens(spec: TrainSpec) -> list[int]:
    """The tokens whose embedding rows the adapter holds."""
    needed = untrained_tokens(spec.tokens)
    if not spec.start_adapter:
        return needed
    listed = read_json(spec.start_adapter / "adapter_config.json").get("trainable_token_indices") or []
    held: list[int] = next(iter(listed.values())) if isinstance(listed, dict) else listed
    if spec.tier.method == "longlora" and not held:
        return needed  # It holds all the embeddings. If the output layer is not those, loading it says so.
    if new := set(needed) - set(held):
        raise UserError(
            f"{spec.name} has {len(new)} new tokens to learn, and the adapter in {spec.start_adapter} has no "
            f"rows for them. {_WAY_OUT}"
        )
    return held


def load_adapter(model: Model, shapes: Model, folder: Path) -> None:
    """PEFT would pass over a tensor that it has no place for, and leave a missing one as it was made."""
    given, own = (
        load_peft_weights(str(folder), "cpu"),
        get_peft_model_state_dict(model, save_embedding_layers=False),
    )
    keys = published_keys(model, shapes, own)
    for key in sorted({*given, *keys}):
        found = list(given[key].shape) if key in given else "absent"
        wanted = list(own[keys[key]].shape) if key in keys else "absent"
        if found != wanted:
            raise UserError(
                f"The adapter in {folder} does not fit this tier: {key} is {found} there, and {wanted} here. "
                f"Give the tier its base model, `lora_r` and `target_modules`. {_WAY_OUT}"
            )
    set_peft_model_state_dict(model, {keys[key]: tensor for key, tensor in given.items()})
