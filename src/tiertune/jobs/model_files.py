"""Which files of a model's folder are the model. The others are strays, and decide nothing."""

import json
import re
from contextlib import suppress
from pathlib import Path

import yaml

WEIGHT_SUFFIXES = (".safetensors", ".bin")
SMALL_FILE_SUFFIXES = (".json", ".jinja", ".model", ".txt", ".tiktoken", ".py")
CARD = "README.md"
UNKNOWN_LICENCE = "unknown"

_NOTICE = re.compile(r"(licen[cs]e|notice|copying|use_policy)([-_][\w-]+)?(\.md|\.rst|\.txt)?", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_LICENCE_KEYS = re.compile(r"^license(?:_name|_link)?:.*\n(?:[ -].*\n)*", re.MULTILINE)
_NAME_OTHERS = (
    *("config.json", "tokenizer_config.json"),
    *("model.safetensors.index.json", "pytorch_model.bin.index.json"),
)
_LOOKED_FOR = re.compile(
    r"""
    (adapter_|audio_tokenizer_|generation_|processor_|(video_)?preprocessor_)config\.json
    | (adapter_)?model\.safetensors | (adapter|pytorch)_model\.bin
    | (tokenizer|tekken|added_tokens|special_tokens_map)\.json | chat_template\.(jinja|json)
    | (vocab|merges|dict)\.txt | (vocab|vocab-src|vocab-tgt|entity_vocab|target_vocab)\.json
    | (byte_maps|emoji|normalizer|word_pronunciation|word_shape)\.json
    | [^.].*\.(model|tiktoken)
    """,
    re.VERBOSE,
)


class ModelFiles:
    """The names that transformers looks for, and any that a config or an index of shards mentions."""

    def __init__(self, folder: Path, *, trust_remote_code: bool) -> None:
        self._mentions = ""
        for name in _NAME_OTHERS:
            with suppress(OSError):
                self._mentions += (folder / name).read_bytes().decode(errors="replace")
        # What a model's own code reads cannot be known.
        self._runs_own_code = trust_remote_code and '"auto_map"' in self._mentions

    def __contains__(self, name: str) -> bool:
        if not name.endswith(SMALL_FILE_SUFFIXES + WEIGHT_SUFFIXES):
            return False
        if self._runs_own_code or name in _NAME_OTHERS or _LOOKED_FOR.fullmatch(name):
            return True
        return f'"{name}"' in self._mentions or json.dumps(name) in self._mentions


def is_notice(name: str) -> bool:
    """A card or a licence: about a model, and no part of it."""
    return name == CARD or _NOTICE.fullmatch(name) is not None


def stated_licence(card: Path) -> dict[str, str]:
    """The `license` keys of a card. Only their lines are parsed, since the rest may be huge, or broken."""
    front = _FRONT_MATTER.match(card.read_text(encoding="utf-8-sig", errors="replace"))
    stated = {}
    for lines in _LICENCE_KEYS.findall(front[1] if front else ""):
        with suppress(yaml.YAMLError, AttributeError, TypeError, RecursionError):
            for key, value in yaml.load(lines, yaml.BaseLoader).items():
                stated[key] = " AND ".join([value] if isinstance(value, str) else value)
    stated = {key: value for key, value in stated.items() if value}
    return {} if stated.get("license", UNKNOWN_LICENCE) == UNKNOWN_LICENCE else stated
