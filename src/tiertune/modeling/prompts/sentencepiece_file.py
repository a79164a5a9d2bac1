"""A SentencePiece model that comes without a tokenizer.json, run by the `tokenizers` library."""

from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from tiertune.modeling.prompts.probe import SENTENCES

_NAMES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")


def find(folder: Path) -> Path | None:
    """tiktoken's files have such names too. They are text, and a SentencePiece file starts with field 1."""
    files = (folder / name for name in _NAMES)
    return next((file for file in files if file.is_file() and file.read_bytes()[:1] == b"\n"), None)


def agrees(tokenizer: Tokenizer, file: Path) -> bool:
    """Pieces are compared and not their numbers, which fairseq's models shift."""
    from sentencepiece import SentencePieceProcessor

    own = SentencePieceProcessor(model_file=str(file))
    for text in SENTENCES:
        pieces = [tokenizer.token_to_id(own.id_to_piece(number)) for number in own.encode(text)]
        if tokenizer.encode(text, add_special_tokens=False).ids != pieces:
            return False
    return True


def convert(file: Path, named: Tokenizer) -> Tokenizer:
    """The file's pieces and rules, with the added tokens and the frame that `named` has from the config."""
    from transformers.convert_slow_tokenizer import SentencePieceExtractor, SpmConverter

    extractor = SentencePieceExtractor(str(file))
    parts, rules = extractor.extract(None), extractor.proto.normalizer_spec
    tokenizer: Tokenizer = SpmConverter.build_tokenizer_from_spm_proto(
        extractor.proto, parts["vocab"], parts.get("merges")
    )
    steps: list[normalizers.Normalizer] = (
        [normalizers.Precompiled(rules.precompiled_charsmap)] if rules.precompiled_charsmap else []
    )
    if rules.remove_extra_whitespaces:
        steps += [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    scheme = "first" if rules.add_dummy_prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    spaces = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*spaces, decoders.Strip(" ", int(rules.add_dummy_prefix), 0)])
    tokenizer.post_processor = named.post_processor
    added = sorted(named.get_added_tokens_decoder().items())
    tokenizer.add_tokens([token for _, token in added])
    if any(tokenizer.token_to_id(token.content) != number for number, token in added) or not agrees(
        tokenizer, file
    ):
        raise ValueError(
            f"{file.name} cannot be converted exactly. Put the model's tokenizer.json beside it."
        )
    return tokenizer
