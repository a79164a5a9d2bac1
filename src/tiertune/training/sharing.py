"""Which models `sequence_parallel` suits."""

from collections.abc import Iterator

from tiertune.config import Tier
from tiertune.findings import Finding
from tiertune.modeling.architecture import Model, stretches_positions
from tiertune.modeling.kernels import linear_attention_layers
from tiertune.training.attention import sees_whole_examples

# By name, since a layer that looks back in any other way goes wrong only where two stretches meet, and in
# bf16 the opening check could miss that.
FAMILIES = (
    *("llama", "mistral", "mixtral", "gemma", "phi3"),
    *("qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"),
)


def check_sharing(tier: Tier, shapes: Model) -> Iterator[Finding]:
    count = tier.sequence_parallel
    if count > 1 and (why := obstacle(shapes, tier, count)):
        yield Finding(False, f"`sequence_parallel: {count}` does not suit {tier.model}: {why}.")


def obstacle(shapes: Model, tier: Tier, count: int) -> str | None:
    """Why so many ranks cannot share this model's examples, if they cannot."""
    config, linear = shapes.config.get_text_config(), linear_attention_layers(shapes)
    kinds = getattr(config, "layer_types", None) or []
    if config.model_type not in FAMILIES:
        return f"its architecture is {config.model_type}, and not one of {', '.join(FAMILIES)}"
    if len(linear) != kinds.count("linear_attention"):
        return "its linear attention has another activation than SiLU"
    if not sees_whole_examples(shapes, tier.max_seq_length):
        return "its attention needs a mask, as a window shorter than `max_seq_length` does"
    if stretches_positions(shapes, tier.max_seq_length):
        return "at `max_seq_length` its positions depend on the length of a row"
    heads = min([config.num_attention_heads, *(layer.num_k_heads for layer in linear)])
    return f"each rank needs a head of its own, and a layer has only {heads}" if heads < count else None
