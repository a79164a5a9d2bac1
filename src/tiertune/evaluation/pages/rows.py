"""The scored rows of a page: their order, what they can be filtered by, and how much of them fits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tiertune.config.evaluation import FIELD
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.evaluation.tables import NO_VALUE
from tiertune.files import sha256_json

MOST_ROWS = 5000
MOST_CHARACTERS = 8_000_000
_MOST_OPTIONS = 500


@dataclass(frozen=True)
class Choice:
    """An entry of a filter's menu. A `column` of the user's may be called as any of our menus is."""

    menu: str
    value: str
    is_column: bool = False

    @property
    def tag(self) -> str:
        return sha256_json([self.menu, self.value, self.is_column])[:10]


class Rows:
    """Wrong answers come first, so they are the last to be left out.

    Unless answers are `judged`, one that is not right only differs from its reference.
    """

    def __init__(self, pairs: Sequence[Pair], *, judged: bool) -> None:
        self.judged = judged
        self._columns = sorted({column for pair in pairs for column in pair.subgroups})
        ordered = sorted(pairs, key=self._standing)
        self.shown, self.left_out = ordered[:MOST_ROWS], ordered[MOST_ROWS:]
        self.wrong = sum(map(self.is_wrong, pairs))
        lengths = sorted(len(text) for pair in self.shown for text in _texts(pair))
        self.longest = _longest_that_fits(lengths)
        self.shortened = sum(length > self.longest for length in lengths)

    def is_wrong(self, pair: Pair) -> bool:
        return self.judged and pair.tuned.right is False

    def result(self, outcome: Outcome) -> str | None:
        words = ("wrong", "right") if self.judged else ("differs", "matches")
        return None if outcome.right is None else words[outcome.right]

    def choices(self, pair: Pair) -> Iterator[Choice]:
        yield Choice("Result", self.result(pair.tuned) or "not judged")
        if self.judged and {pair.base.right, pair.tuned.right} == {True, False}:
            yield Choice(
                "Result", "wrong, where the base was right" if pair.base.right else "right since tuning"
            )
        yield Choice("Rows", "test" if pair.split == "test" else "held-out")
        yield Choice("Source", pair.source)
        for name in pair.label if isinstance(pair.label, list) else [pair.label]:
            if isinstance(name, str):
                yield Choice("Class", name)
        yield from (Choice("Wrong field", field) for field in self.wrong_fields(pair.tuned))
        yield from (Choice(name, pair.subgroups.get(name, NO_VALUE), True) for name in self._columns)

    def menus(self) -> list[list[tuple[Choice, int]]]:
        """Each menu's entries with their rows. No menu that could hide nothing, or is too long to use."""
        menus: defaultdict[tuple[str, bool], list[tuple[Choice, int]]] = defaultdict(list)
        counts = Counter(choice for pair in self.shown for choice in self.choices(pair))
        for choice, rows in counts.items():
            menus[choice.menu, choice.is_column].append((choice, rows))
        return [
            sorted(entries, key=lambda entry: entry[0].value)
            for entries in menus.values()
            if len(entries) <= _MOST_OPTIONS and any(rows < len(self.shown) for _, rows in entries)
        ]

    @staticmethod
    def wrong_fields(outcome: Outcome) -> list[str]:
        wrong = (name for name, score in outcome.scores.items() if not score)
        return [name.removeprefix(FIELD) for name in wrong if name.startswith(FIELD)]

    def _standing(self, pair: Pair) -> tuple[bool, bool, float]:
        tuned = pair.tuned
        return (
            not self.is_wrong(pair),
            not tuned.was_asked,
            -tuned.loss if tuned.margin is None else tuned.margin,
        )


def _texts(pair: Pair) -> Iterator[str]:
    answers = (outcome.answer for outcome in (pair.base, pair.tuned, pair.production) if outcome)
    return filter(None, (pair.prompt, pair.reference, *answers))


def _longest_that_fits(lengths: Sequence[int]) -> int:
    """Given the lengths in rising order. Only the longest texts are cut, and all to the same length."""
    room = MOST_CHARACTERS
    for done, length in enumerate(lengths):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return MOST_CHARACTERS
