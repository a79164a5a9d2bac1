"""What encoding takes from a base model: its tokenizer, template, stop tokens and context length."""

import logging
import re
from pathlib import Path
from typing import Any

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.files import Json
from tiertune.modeling.config_files import read_config
from tiertune.modeling.prompts import Prompts
from tiertune.modeling.prompts.images import ImageTokens
from tiertune.modeling.prompts.template import with_thinking_switch
from tiertune.modeling.prompts.tokenizer import load_tokenizer

log = logging.getLogger(__name__)

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
# These number their positions from the pad token's id plus one, and count the unused ones in their limit.
_POSITIONS_AFTER_PAD = re.compile(r".*roberta.*|camembert|data2vec-text|esm|ibert|longformer|luke|mpnet|xmod")
_EXPERTS_KEY = re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts")

_BUILT_IN = {
    "chatml": (
        "{% for message in messages %}"
        "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    ),
    "plain": (
        "{% for message in messages %}"
        "{{ message.role | capitalize + ':\\n' + message.content }}"
        "{{ (eos_token if message.role == 'assistant' else '') + '\\n\\n' }}"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
    ),
}


def load_prompts(
    model_folder: Path, tier: Tier, *, conversations: bool = True, image_folder: Path = Path()
) -> Prompts:
    """The base model's tokenizer with the tier's template. A corpus of plain texts needs no template."""
    _check_task(config := read_config(model_folder / "config.json"), tier)
    tokenizer = load_tokenizer(model_folder, tier)
    if tokenizer.eos_token is None and (tier.task != "classification" or tokenizer.pad_token is None):
        raise UserError(
            f"The tokenizer of {tier.model} has no token that ends a text, so it cannot be trained for "
            f"`task: {tier.task}`. Name one as `eos_token` in its tokenizer_config.json."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if tier.task == "chat":
        if (
            conversations and not tokenizer.chat_template
        ):  # Some vision models give it to the processor alone.
            tokenizer.chat_template = read_config(model_folder / "chat_template.json").get("chat_template")
        tokenizer.chat_template = with_thinking_switch(_template(tokenizer, tier, conversations)) or None
    images = ImageTokens(model_folder, tier, image_folder) if config.get("vision_config") else None
    return Prompts(tokenizer, tier, images)


def text_config(model_folder: Path) -> Json:
    config = read_config(model_folder / "config.json")
    return config.get("text_config") or config


def describe_encoding(model_folder: Path, prompts: Prompts, classes: list[str]) -> Encoding:
    tokenizer, task = prompts.tokenizer, prompts.settings.task
    declared = read_config(model_folder / "generation_config.json").get("eos_token_id")
    stops = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    if task == "chat" and tokenizer.chat_template:
        control = prompts.text.control_tokens
        stops += [control.get(prompts.template.end_of_turn), control.get("<|endoftext|>")]
        if not prompts.template.ends_turns:
            log.warning(
                "The chat template ends an answer with no control token of this tokenizer, so %s is trained "
                "after each answer.",
                tokenizer.eos_token,
            )
    stops = sorted({stop for stop in stops if stop is not None})
    problem, experts = prompts.settings.problem_type, _experts(text_config(model_folder))
    problem = None if problem == "single_label" else problem
    return Encoding(task, tokenizer.pad_token_id, stops, classes, experts=experts, problem_type=problem)


def check_context_length(model_folder: Path, tier: Tier, longest: int) -> None:
    limit = _context_length(text_config(model_folder))
    if not limit or longest <= limit:
        return
    if tier.method == "longlora":
        return  # It scales the positions, or refuses the model.
    problem = f"An example has {longest} tokens, and {tier.model} was made for {limit}."
    if last_position(model_folder):
        keys = "`max_seq_length` and `max_target_length`" if tier.max_target_length else "`max_seq_length`"
        cut = "" if tier.overlong == "cut" else ", and `overlong: cut` to keep the start of longer rows"
        raise UserError(f"{problem} Set this tier's {keys} to {limit} or less{cut}.")
    log.warning("%s Consider a lower `max_seq_length`.", problem)


def last_position(model_folder: Path) -> int | None:
    """Learned positions end at the model's limit. Rotary ones go on, untrained."""
    config = text_config(model_folder)
    return None if any(key.startswith(("rope", "rotary")) for key in config) else _context_length(config)


def _context_length(config: Json) -> int | None:
    limit = next((config[key] for key in _LENGTH_KEYS if config.get(key)), None)
    if limit and _POSITIONS_AFTER_PAD.fullmatch(config.get("model_type", "")):
        limit -= config.get("pad_token_id", 1) + 1
    return None if "relative_attention_num_buckets" in config else limit


def _check_task(config: Json, tier: Tier) -> None:
    has_encoder = config.get("is_encoder_decoder", False)
    if has_encoder and tier.task == "chat":
        raise UserError(f"{tier.model} is an encoder-decoder model. Set `task: seq2seq` for this tier.")
    if has_encoder or tier.task == "classification":
        return
    if _only_encodes(config):
        raise UserError(f"{tier.model} reads text and cannot write any. Set `task: classification`.")
    if config and tier.task == "seq2seq":
        raise UserError(
            f"`task: seq2seq` needs an encoder-decoder model, and {tier.model} is not one. Set `task: chat`."
        )


def _only_encodes(config: Json) -> bool:
    """BERT's kin load as causal models too, and would then see the very token that they are to predict."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder")


def _experts(config: Json) -> int | None:
    counts = [
        value
        for section in (config, config.get("ffn_config") or {})
        for key, value in section.items()
        if _EXPERTS_KEY.fullmatch(key) and isinstance(value, int) and value > 1
    ]
    return max(counts, default=None)


def _template(tokenizer: Any, tier: Tier, needed: bool) -> str:
    if file := tier.chat_template_file:
        try:
            return file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise UserError(f"The chat template {file} is not UTF-8 text. Save it as UTF-8.") from None
    has_chatml = "<|im_end|>" in tokenizer.get_added_vocab()
    if tier.chat_template == "chatml" and not has_chatml:
        raise UserError(f"The tokenizer of {tier.model} has no ChatML tokens. Set `chat_template: plain`.")
    if tier.chat_template:
        # A base model has seen every text begin with BOS, if its tokenizer adds one.
        starts_with_bos = tokenizer("a").input_ids[:1] == [tokenizer.bos_token_id]
        return ("{{ bos_token }}" if starts_with_bos else "") + _BUILT_IN[tier.chat_template]
    own = tokenizer.chat_template
    if own := own.get("default") if isinstance(own, dict) else own:
        return str(own)
    if needed:
        raise UserError(
            f"{tier.model} has no chat template. Choose its instruction-tuned version, or set this tier's "
            f"`chat_template` to {'`chatml`, ' if has_chatml else ''}`plain` or a Jinja file."
        )
    return ""
