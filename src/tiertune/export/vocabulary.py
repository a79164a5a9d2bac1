"""A tokenizer, its chat template and its stop tokens, as llama.cpp reads them from a GGUF file."""

import json
from collections.abc import Sequence

import gguf
from transformers import PreTrainedTokenizerBase

from tiertune.export.architectures import cannot_convert
from tiertune.files import Json
from tiertune.modeling.prompts.splitting import splitting_rule


def describe_vocabulary(
    writer: gguf.GGUFWriter, tokenizer: PreTrainedTokenizerBase, size: int, stop_token_ids: Sequence[int]
) -> None:
    """`size` is the number of embedding rows, which may exceed the number of tokens."""
    backend = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else {}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer, backend))

    tokens = {number: (token, gguf.TokenType.NORMAL) for token, number in backend["model"]["vocab"].items()}
    for added in backend["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    rows = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(size)]
    writer.add_token_list([token for token, _ in rows])
    writer.add_token_types([int(kind) for _, kind in rows])
    writer.add_token_merges([" ".join(pair) for pair in backend["model"]["merges"]])

    if tokenizer.chat_template:
        writer.add_chat_template(_template(tokenizer))
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    if tokenizer.pad_token_id is not None:
        writer.add_pad_token_id(tokenizer.pad_token_id)
    writer.add_add_bos_token(_starts_with_bos(tokenizer))
    writer.add_add_eos_token(False)

    # The tokenizer's own comes first, since the template may print it as `eos_token`.
    stops = [token for token in dict.fromkeys([tokenizer.eos_token_id, *stop_token_ids]) if token is not None]
    slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    if len(stops) > len(slots):
        raise cannot_convert(f"it has {len(stops)} stop tokens, and the format holds {len(slots)}")
    for add, token in zip(slots, stops, strict=False):
        add(token)


def _pre_tokenizer(tokenizer: PreTrainedTokenizerBase, backend: Json) -> str:
    """The file can only name one of llama.cpp's built-in ways to split text.

    Under a wrong name the model would still run, on other tokens than it was trained on.
    """
    first = backend.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers", [first])
    if not any(step.get("type") == "ByteLevel" for step in steps) or backend["model"]["type"] != "BPE":
        raise cannot_convert("its tokenizer is not a byte-level BPE")
    if (name := splitting_rule(tokenizer.backend_tokenizer)) is None:
        raise cannot_convert("its tokenizer normalises or splits text in a way that tiertune does not know")
    return name


def _template(tokenizer: PreTrainedTokenizerBase) -> str:
    template: str = tokenizer.get_chat_template()
    if tokenizer.bos_token is None and "bos_token" in template:
        # Where the file names no BOS, llama.cpp would print token 11 for it.
        return "{% set bos_token = '' %}" + template
    return template


def _starts_with_bos(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether llama.cpp should put BOS first. It then drops the one that the template prints."""
    bos = [tokenizer.bos_token_id]
    if tokenizer.encode("")[:1] != bos:
        return False
    if not tokenizer.chat_template:
        return True
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], return_dict=False)
    return bool(chat[:1] == bos)
