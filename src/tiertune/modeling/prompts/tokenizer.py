"""Loading a tokenizer that gives the tokens of the model's own files.

transformers takes only the vocabulary from those files. The rules that split text come from the class
that the config names, and for many published models they are another family's.
"""

import logging
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.modeling.prompts import sentencepiece_file
from tiertune.modeling.prompts.probe import agree

log = logging.getLogger(__name__)


def load_tokenizer(folder: Path, tier: Tier) -> Any:
    from transformers import AutoTokenizer
    from transformers.utils.logging import set_verbosity_error

    # It reads the model's config too, and warns of defaults there that nothing uses, such as SmolVLM's.
    set_verbosity_error()
    try:
        try:
            named = AutoTokenizer.from_pretrained(
                folder, local_files_only=True, trust_remote_code=tier.trust_remote_code
            )
        except Exception as error:  # `tokenizers` raises no narrower kind.
            if "trust_remote_code" in str(error) or not _has_own_file(folder):
                raise
            named = None
        tokenizer = _true_to_its_files(named, folder)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"The tokenizer of {tier.model} needs that model's own Python code. Read the code, and if "
                "you trust it, set `trust_remote_code: true` for this tier."
            ) from None
        reason = " ".join(str(error).split())
        raise UserError(f"The tokenizer of {tier.model} cannot be loaded from {folder}: {reason}") from None
    # Where its files are missing, transformers makes up a tokenizer of the control tokens alone.
    if (
        not hasattr(tokenizer, "backend_tokenizer")
        or len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1
    ):
        raise UserError(f"{tier.model} has no usable tokenizer. Put its tokenizer.json in {folder}.")
    return tokenizer


def warn_if_misread(folder: Path, tier: Tier) -> None:
    """For some model types transformers picks the class itself, whatever a folder's tokenizer asks for."""
    from transformers import AutoTokenizer

    named = AutoTokenizer.from_pretrained(folder, trust_remote_code=tier.trust_remote_code)
    if _true_to_its_files(named, folder) is not named:
        log.warning(
            "AutoTokenizer loads this model's tokenizer as %s, which splits text otherwise than training "
            "did. Load it with PreTrainedTokenizerFast.from_pretrained.",
            type(named).__name__,
        )


def _has_own_file(folder: Path) -> bool:
    return (folder / "tokenizer.json").is_file() or sentencepiece_file.find(folder) is not None


def _true_to_its_files(named: Any, folder: Path) -> Any:
    """`named` is what the config's class made of the files, if it could read them."""
    from transformers import TokenizersBackend

    backend = getattr(named, "backend_tokenizer", None)
    if (file := folder / "tokenizer.json").is_file():
        if type(named) is TokenizersBackend:
            return named
        own = Tokenizer.from_file(str(file))
        if backend and agree(backend, own):
            return named
        return TokenizersBackend.from_pretrained(folder, local_files_only=True, **_roles(named, own))
    pieces = sentencepiece_file.find(folder)
    # A class that folds case does so before SentencePiece sees the text, as its model was trained.
    if pieces is None or getattr(named, "do_lower_case", False):
        return named
    if backend and sentencepiece_file.agrees(backend, pieces):
        return named
    if backend is None:
        named = TokenizersBackend.from_pretrained(folder, local_files_only=True, vocab_file=str(pieces))
    own = sentencepiece_file.convert(pieces, named.backend_tokenizer)
    return TokenizersBackend(tokenizer_object=own, chat_template=named.chat_template, **_roles(named, own))


def _roles(named: Any, own: Tokenizer) -> dict[str, Any]:
    """What only the class knows, such as that BERT pads with [PAD]. It may also name absent tokens."""
    if named is None:
        return {}
    roles = {
        role: token for role, token in named.special_tokens_map.items() if own.token_to_id(token) is not None
    }
    kept = ("model_input_names", "model_max_length", "padding_side")
    return roles | {name: getattr(named, name) for name in kept}
