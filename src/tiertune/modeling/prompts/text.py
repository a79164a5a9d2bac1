"""Text to token ids, such that a control token spelled out in someone's text stays text."""

import re
import unicodedata
from array import array
from collections.abc import Collection
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, normalizers, pre_tokenizers

from tiertune.errors import UserError
from tiertune.modeling.prompts.splitting import BETWEEN_WORDS, dividing_markers, splits_between_words

SEAM = "\ufdd0"
"""No token spans it and it gives none itself. Unicode reserves it for a program's internal use."""

IMAGE = 2 * SEAM
"""Where an escaped turn shows an image. No one's text can hold it."""

_THINK_TAGS = ("<think>", "</think>")
_CONTEXT_CHARACTERS = 64
# Turns are met again within their own chat, and words all through a corpus.
_PIECE_BYTES, _WORD_BYTES = 8 * 2**20, 100 * 2**20
_ENTRY_BYTES = 130

T = TypeVar("T")
Ids = NDArray[np.int32]


class Unencodable(UserError):
    """This one conversation cannot be put to this model. The message completes "Dropped because ..."."""


class TextTokenizer:
    """A model's tokenizer, giving the same ids as the original for any text without a `SEAM`."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self._normalizer = self._backend.normalizer
        self._by_words = splits_between_words(self._backend)
        self.eos_id: int = tokenizer.eos_token_id
        own = self._backend.pre_tokenizer
        seam = pre_tokenizers.Split(SEAM, "removed")
        self._backend.pre_tokenizer = pre_tokenizers.Sequence([seam, own]) if own else seam

        # Some tokenizers leave role and tool markers unflagged, so a marker is also what the template writes.
        template = str(tokenizer.chat_template or "")
        self.control_tokens: dict[str, int] = {
            token.content: number
            for number, token in self._backend.get_added_tokens_decoder().items()
            if token.special or (token.content in template and re.fullmatch(r"[<\[].+[>\]]", token.content))
        }
        markers = {*self.control_tokens, *(tag for tag in _THINK_TAGS if tag in template)}
        self._markers = re.compile(_any_of([marker for marker in markers if len(marker) > 1]))
        written = f"{template} {tokenizer.eos_token}"
        self._boundaries = re.compile(_any_of(dividing_markers(self._backend, written)))
        self._all_bracketed = all(marker[0] in "<[" for marker in markers)
        self._pieces: dict[str, bytes] = {}
        self._words: dict[str, bytes] = {}
        self._piece_bytes = self._word_bytes = 0

    def escape(self, value: T, keep: Collection[str] = ()) -> T:
        """Put a seam into each control token, but those in `keep`, in every string of a JSON value."""
        if isinstance(value, dict):
            return cast(T, {self.escape(key): self.escape(item) for key, item in value.items()})
        if isinstance(value, list):
            return cast(T, [self.escape(item) for item in value])
        if not isinstance(value, str):
            return value
        if SEAM in value:
            raise Unencodable("the text holds the noncharacter U+FDD0")
        escaped = self._markers.sub(lambda m: m[0] if m[0] in keep else _seamed(m[0]), value)
        # A normalizer can turn look-alike characters, such as full-width brackets, into a control token.
        normalized = self._normalized(escaped) if self._normalizer else ""
        if disguised := [marker for marker in self._markers.findall(normalized) if marker not in keep]:
            raise Unencodable(
                f"the tokenizer would read some of the text as the control token {disguised[0]}"
            )
        return cast(T, escaped)

    def first_control_token(self, text: str) -> re.Match[str] | None:
        return next((m for m in self._markers.finditer(text) if m[0] in self.control_tokens), None)

    def ids(self, text: str, *, framed: bool = False) -> list[int]:
        """`framed` adds the tokens that the tokenizer puts around a text, such as BOS."""
        ids: list[int] = self._backend.encode_batch_fast([text], add_special_tokens=framed)[0].ids
        return ids

    def remembered_ids(self, text: str) -> Ids:
        """The same as `ids`, for one thread that is given the same turns and words again and again."""
        if self._piece_bytes > _PIECE_BYTES:
            self._pieces, self._piece_bytes = {}, 0
        if self._word_bytes > _WORD_BYTES:
            self._words, self._word_bytes = {}, 0
        starts = [0, *(match.start() for match in self._boundaries.finditer(text, 1)), len(text)]
        pieces = [self._piece(text[start:end]) for start, end in pairwise(starts)]
        return np.frombuffer(b"".join(pieces), np.int32)

    def ids_after(self, text: str, after: str) -> Ids:
        """The ids that `located` gives, as quickly as `remembered_ids`."""
        context = after[-_CONTEXT_CHARACTERS:]
        context = context[max((match.start() for match in self._boundaries.finditer(context)), default=0) :]
        fixed, ids = self.remembered_ids(context), self.remembered_ids(context + text)
        if ids[: len(fixed)].tobytes() != fixed.tobytes():
            ids = self.remembered_ids(context + SEAM + text)
        return ids[len(fixed) :]

    def framed_within(self, text: str, limit: int) -> list[int]:
        """The start of a text in at most `limit` tokens, its frame included."""
        encoding = self._encode(text)
        encoding.truncate(max(limit - self._backend.num_special_tokens_to_add(False), 0))
        ids: list[int] = self._backend.post_process(encoding).ids
        return ids

    def located(self, text: str, *, after: str = "") -> tuple[list[int], list[int]]:
        """The ids of `text`, and where in it each token ends, when the tokens of `after` are already fixed.

        Tokenized alone, the text could gain a leading space. Tokenized in one piece with what it
        follows, its start could merge into a token that a model is given and does not write.
        """
        context = after[-_CONTEXT_CHARACTERS:]
        fixed = self.ids(context)
        encoding = self._encode(context + text)
        if encoding.ids[: len(fixed)] != fixed:
            context += SEAM
            encoding = self._encode(context + text)
        return encoding.ids[len(fixed) :], [end - len(context) for _, end in encoding.offsets[len(fixed) :]]

    def decode(self, ids: list[int]) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens=False)
        return text

    def _encode(self, text: str) -> Encoding:
        return self._backend.encode(text, add_special_tokens=False)

    def _piece(self, text: str) -> bytes:
        if (ids := self._pieces.get(text)) is None:
            first, *words = BETWEEN_WORDS.split(text) if self._by_words else [text]
            ids = self._piece(first) + self._spaced(words) if words else array("i", self.ids(text)).tobytes()
            self._pieces[text] = ids
            self._piece_bytes += _ENTRY_BYTES + len(text) + len(ids)
        return ids

    def _spaced(self, words: list[str]) -> bytes:
        """Looking a word up takes a tenth of the time in which the library finds where it ends."""
        if new := list(set(words).difference(self._words)):
            encodings = self._backend.encode_batch_fast(
                [f" {word}" for word in new], add_special_tokens=False
            )
            self._words.update(zip(new, [array("i", each.ids).tobytes() for each in encodings], strict=True))
            self._word_bytes += _ENTRY_BYTES * len(new) + 2 * sum(map(len, new))
        return b"".join(map(self._words.__getitem__, words))

    def _normalized(self, text: str) -> str:
        """The text itself where normalizing cannot make a marker, since that costs as much as tokenizing."""
        if isinstance(self._normalizer, normalizers.NFC) and unicodedata.is_normalized("NFC", text):
            return text
        if self._all_bracketed and text.isascii() and "<" not in text and "[" not in text:
            return text
        return str(self._normalizer.normalize_str(text))


def _seamed(marker: str) -> str:
    return marker[0] + SEAM + marker[1:]


def _any_of(words: list[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word)))) or "(?!)"
