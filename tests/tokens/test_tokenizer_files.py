"""Tokens are those of a model's own files, whatever class its config names."""

import logging
import shutil

import pytest
import sentencepiece
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoTokenizer

from tiertune.config import Tier
from tiertune.files import read_json, write_json
from tiertune.modeling.prompts.tokenizer import load_tokenizer, warn_if_misread

TIER = Tier(model="any")
TEXT = "What is the  stage of case 12?\nநோய் 🧪"


def named(folder, tokenizer_class, model_type):
    config = (
        read_json(folder / "tokenizer_config.json") if (folder / "tokenizer_config.json").exists() else {}
    )
    write_json(folder / "tokenizer_config.json", config | {"tokenizer_class": tokenizer_class})
    write_json(folder / "config.json", {"model_type": model_type})
    return folder


def ids(tokenizer):
    return tokenizer.encode(TEXT, add_special_tokens=False)


@pytest.fixture
def folder(tmp_path, tiny_llama):
    """With a rule for splitting text that no class of transformers has."""
    folder = shutil.copytree(tiny_llama, tmp_path / "model")
    own = Tokenizer.from_file(str(folder / "tokenizer.json"))
    own.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex("a"), "isolated"), own.pre_tokenizer]
    )
    own.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(
    ("tokenizer_class", "model_type"),
    [
        ("LlamaTokenizerFast", "llama"),
        ("Qwen2Tokenizer", "qwen3_5"),
        ("GPT2Tokenizer", "llama"),
        ("T5Tokenizer", "t5"),
    ],
)
def test_tokenizer_json_counts_over_the_named_class_and_is_saved_so(
    tmp_path, folder, tokenizer_class, model_type
):
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    tokenizer = load_tokenizer(named(folder, tokenizer_class, model_type), TIER)
    assert ids(tokenizer) == expected
    assert tokenizer.decode(expected) == TEXT
    assert (tokenizer.eos_token, bool(tokenizer.chat_template)) == ("<|im_end|>", True)
    tokenizer.save_pretrained(folder)
    assert ids(AutoTokenizer.from_pretrained(folder)) == expected


def test_a_class_that_agrees_with_the_file_is_kept(tmp_path, tiny_llama):
    folder = named(shutil.copytree(tiny_llama, tmp_path / "model"), "GPT2Tokenizer", "gpt2")
    assert type(load_tokenizer(folder, TIER)).__name__ == "GPT2Tokenizer"


def test_an_export_warns_where_transformers_overrules_the_saved_class(folder, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tiertune"), "propagate", True)
    warn_if_misread(folder, TIER)
    assert not caplog.records
    warn_if_misread(named(folder, "TokenizersBackend", "qwen2"), TIER)
    assert "as Qwen2Tokenizer" in caplog.text


@pytest.mark.parametrize(
    ("name", "tokenizer_class", "model_type", "rules"),
    [
        ("spiece.model", "T5Tokenizer", "mt5", {"byte_fallback": True}),
        ("spiece.model", "T5Tokenizer", "t5", {}),
        ("tokenizer.model", "LlamaTokenizer", "llama", {"model_type": "bpe", "byte_fallback": True}),
        ("tokenizer.model", "LlamaTokenizer", "llama", {"byte_fallback": True, "add_dummy_prefix": False}),
        (
            "tokenizer.model",
            "TokenizersBackend",
            "llama",
            {"model_type": "bpe", "normalization_rule_name": "identity"},
        ),
    ],
)
def test_a_sentencepiece_file_alone_gives_its_own_tokens(tmp_path, name, tokenizer_class, model_type, rules):
    with (tmp_path / name).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["What is the stage of case 12?", "The answer is stage two."] * 5),
            model_writer=file,
            vocab_size=300,
            hard_vocab_limit=False,
            minloglevel=2,
            num_threads=1,
            **({"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} if name == "spiece.model" else {}),
            **rules,
        )
    expected = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / name)).encode(TEXT)
    tokenizer = load_tokenizer(named(tmp_path, tokenizer_class, model_type), TIER)
    assert ids(tokenizer) == expected
    assert tokenizer.eos_token == "</s>"
    if name == "spiece.model":
        assert tokenizer.encode(TEXT) == [*expected, 1]
    tokenizer.save_pretrained(tmp_path)
    assert ids(AutoTokenizer.from_pretrained(tmp_path)) == expected
