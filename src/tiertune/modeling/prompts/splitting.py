"""Where a text can be cut, so that its parts give the tokens of the whole and can be remembered."""

import json
import re

from tokenizers import Tokenizer, normalizers

from tiertune.files import Json

BETWEEN_WORDS = re.compile(r" (?<=\S )")
"""A space that follows something other than white space."""

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?%s+|%s| ?[^\s%s\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# None of these looks back, and none has a match that goes on past the end of a word into a space.
_RULES = {
    ("gpt-2",): "gpt-2",
    ("digits", "gpt-2"): "smollm",
    (_WORDS % (r"\p{L}", r"\p{N}{1,3}", r"\p{L}"),): "llama-bpe",
    (_WORDS % (r"\p{L}", r"\p{N}", r"\p{L}"),): "qwen2",
    (_WORDS % (r"[\p{L}\p{M}]", r"\p{N}", r"\p{L}\p{M}"),): "qwen35",
}


def splitting_rule(tokenizer: Tokenizer) -> str | None:
    """llama.cpp's name for how this tokenizer splits text, if it is one of the byte-level ways known here."""
    if not tokenizer.pre_tokenizer or not isinstance(tokenizer.normalizer, normalizers.NFC | None):
        return None
    first = json.loads(tokenizer.pre_tokenizer.__getstate__())
    return _RULES.get(tuple(filter(None, map(_step, first.get("pretokenizers", [first])))))


def splits_between_words(tokenizer: Tokenizer) -> bool:
    """Whether a text is tokenized apart on the two sides of every `BETWEEN_WORDS`."""
    added = tokenizer.get_added_tokens_decoder().values()
    return splitting_rule(tokenizer) is not None and not any(
        " " in token.content or token.lstrip or token.rstrip or token.single_word for token in added
    )


def dividing_markers(tokenizer: Tokenizer, written: str) -> list[str]:
    """The markers in `written` that are their own token wherever they stand.

    What comes before one and what starts with it are tokenized apart.
    """
    added = list(tokenizer.get_added_tokens_decoder().values())
    openers = {"<", "["} - {character for token in added for character in token.content[1:]}
    return [
        token.content
        for token in added
        if token.content in written
        and token.content[0] in openers
        and not (token.lstrip or token.single_word or (token.normalized and tokenizer.normalizer))
        and sum(other.content.startswith(token.content) for other in added) == 1
    ]


def _step(step: Json) -> str | None:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits}:
            return "gpt-2" if splits else None
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
        case _:
            return "unknown"
