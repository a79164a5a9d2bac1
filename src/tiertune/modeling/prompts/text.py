"""Text to token ids, such that a control token spelled out in someone's text stays text."""

import re
import unicodedata
from collections.abc import Collection
from itertools import pairwise
from typing import Any, TypeVar, cast

from tokenizers import Encoding, Tokenizer, normalizers, pre_tokenizers

from tiertune.errors import UserError

SEAM = "\ufdd0"
"""No token spans it and it gives none itself. Unicode reserves it for a program's internal use."""

_THINK_TAGS = ("<think>", "</think>")
_CONTEXT_CHARACTERS = 64
_REMEMBERED_CHARACTERS = 2_000_000

T = TypeVar("T")


class Unencodable(UserError):
    """This one conversation cannot be put to this model. The message completes "Dropped because ..."."""


class TextTokenizer:
    """A model's tokenizer, giving the same ids as the original for any text without a `SEAM`."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self._normalizer = self._backend.normalizer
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
        self._boundaries = re.compile(_any_of(_boundaries(self._backend, written)))
        self._remembered: dict[str, list[int]] = {}
        self._remembered_characters = 0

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
        if framed:
            return self._ids(text, framed=True)
        # Each prompt of a chat repeats the turns before it, and most rows repeat the template's own text.
        starts = [0, *(match.start() for match in self._boundaries.finditer(text, 1)), len(text)]
        ids: list[int] = []
        for start, end in pairwise(starts):
            ids += self._remembered.get(piece := text[start:end]) or self._remember(piece)
        return ids

    def ids_after(self, text: str, after: str) -> list[int]:
        """The ids that `located` gives, in a fraction of its time."""
        context = after[-_CONTEXT_CHARACTERS:]
        context = context[max((match.start() for match in self._boundaries.finditer(context)), default=0) :]
        fixed, ids = self.ids(context), self.ids(context + text)
        if ids[: len(fixed)] != fixed:
            ids = self.ids(context + SEAM + text)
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

    def _ids(self, text: str, *, framed: bool) -> list[int]:
        ids: list[int] = self._backend.encode_batch_fast([text], add_special_tokens=framed)[0].ids
        return ids

    def _remember(self, piece: str) -> list[int]:
        if self._remembered_characters > _REMEMBERED_CHARACTERS:
            self._remembered, self._remembered_characters = {}, 0
        self._remembered_characters += len(piece) + _CONTEXT_CHARACTERS
        ids = self._remembered[piece] = self._ids(piece, framed=False)
        return ids

    def _normalized(self, text: str) -> str:
        # The library keeps track of every character's origin, and takes a hundred times as long to say so.
        if isinstance(self._normalizer, normalizers.NFC) and unicodedata.is_normalized("NFC", text):
            return text
        return str(self._normalizer.normalize_str(text))


def _boundaries(backend: Tokenizer, written: str) -> list[str]:
    """The markers in `written` that are their own token wherever they stand, so that what comes before one
    and what starts with it are tokenized apart.
    """
    added = list(backend.get_added_tokens_decoder().values())
    inner = {character for token in added for character in token.content[1:]}
    return [
        token.content
        for token in added
        if token.content in written
        and token.content[0] in {"<", "["} - inner
        and not (token.lstrip or token.single_word or (token.normalized and backend.normalizer))
        and sum(other.content.startswith(token.content) for other in added) == 1
    ]


def _seamed(marker: str) -> str:
    return marker[0] + SEAM + marker[1:]


def _any_of(words: list[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word)))) or "(?!)"
