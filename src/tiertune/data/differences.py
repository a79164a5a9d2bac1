"""Whether two rows that look alike also say the same."""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple, Self

from tiertune.data.facts import is_filler, one_negates_the_other
from tiertune.data.shingles import Hashes, among
from tiertune.data.similarity import ONE_WORD

_WORDS_A_CHANGE = 60
"""An answer may have one word changed for this many of its own. In a shorter one, any may be the verdict."""
_PUNCTUATION = str.maketrans(dict.fromkeys(".,;:!?()\"'", " "))


class Difference(NamedTuple):
    """Of two prompts or two answers. All but the words count shingles."""

    words: tuple[set[str], set[str]]
    shared: int
    own: int
    """Shared, and no boilerplate."""
    apart: int

    @classmethod
    def of(cls, texts: Iterable[str], compared: tuple[Hashes, int], boilerplate: Iterable[Hashes]) -> Self:
        first, second = (set(text.lower().translate(_PUNCTUATION).split()) for text in texts)
        own, apart = compared
        for common in boilerplate:
            own = own[~among(own, common)]
        return cls((first, second), len(compared[0]), len(own), apart)

    @property
    def changed_words(self) -> int:
        """A word that moved spoils only shingles, and a sign between spaces, as in `a * b`, spoils none."""
        first, second = self.words
        if not self.apart:
            return sum(not any(map(str.isalnum, word)) for word in first ^ second)
        if self.apart <= ONE_WORD and is_filler(first ^ second):
            return 0
        return max(len(first - second), len(second - first), ceil(self.apart / ONE_WORD))

    def is_near(self, threshold: float) -> bool:
        if not (changed := self.changed_words):
            return self.shared >= threshold * (self.shared + self.apart) - 1e-9
        # A form's last entry spoils one shingle, and counts like any other.
        apart = max(self.apart, ONE_WORD * changed) if 2 * self.own < self.shared else self.apart
        return self.own >= threshold * (self.own + apart) - 1e-9


def say_the_same(prompt: Difference, answer: Difference, threshold: float) -> bool:
    if not (prompt.is_near(threshold) and answer.is_near(threshold)):
        return False
    first, second = answer.words
    # Of two answers to the very same prompt, one may be a word longer, but not have another in its place.
    is_corrected = not prompt.apart and first - second and second - first
    if answer.changed_words > (0 if is_corrected else (answer.own + answer.apart / 2) // _WORDS_A_CHANGE):
        return False
    return not one_negates_the_other(prompt.words[0] | first, prompt.words[1] | second)
