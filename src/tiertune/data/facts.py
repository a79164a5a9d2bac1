"""The words that keep two rows from being duplicates, however alike the rest is."""

import re
from functools import lru_cache
from itertools import compress
from operator import or_


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEGATIONS = _words(
    """no not never none nor neither without cannot non nothing denies denied absent absence lacks
    kein keine nicht ohne pas sans sin 不 无 無 未 没 非 否"""
)
_DECISIVE = _NEGATIONS | _words(
    """yes maybe true false positive negative present left right benign malignant
    increase increased decrease decreased high low higher lower
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
    half quarter single double first second third fourth fifth once twice thrice
    ii iii iv v vi vii viii ix x ia ib ic iia iib iic iiia iiib iiic iva ivb ivc tis tx nx mx
    g kg mg mcg ug µg μg ng l dl ml iu unit units mmol meq gy cgy mm cm
    hourly daily weekly monthly bid tid qid qd qod prn
    before after start stop continue withhold avoid accept reject approve deny
    surgery resection ablation radiation transplant observation surveillance palliative curative
    bladder brain breast cervix colon kidney liver lung ovary pancreas prostate rectum skin stomach thyroid"""
)
_AFTER_A_NUMBER = _words("minute minutes hour hours day days week weeks month months year years")
_BEFORE_A_LETTER = _words("stage grade type class group phase hepatitis vitamin option answer")
_MEDICAL_ENDINGS = tuple(
    _words(
        """mab nib ciclib parib platin taxel rubicin mycin tecan citabine uracil trexate amide rozole
        cillin cycline floxacin statin sartan pril olol azole parin
        therapy ectomy otomy ostomy oscopy plasty carcinoma sarcoma lymphoma melanoma blastoma itis emia"""
    )
)
_FILLER = _words("a an the please kindly thanks thank you hello hi sure okay ok")
_NEGATING_PREFIXES = ("a", "ab", "an", "anti", "contra", "dis", "il", "im", "in", "ir", "non", "un")
_TOKEN = re.compile(
    r"[a-z]+(?:n?['’]t\b)?(?![^\W\d])|[\u4e00-\u9fff]|[^\W\d_]+"  # noqa: RUF001
    r"|(?:(?<!\w)[-.])?\d+(?:[-.,:/]\d+)*[a-z]*|(?<=\w)-(?!\w)"
    # Signs: of arithmetic and money, then arrows, ticks, boxes and emoji.
    r"|[<>=+%$¢£¥°±×÷‰\u20a0-\u20cf\u2190-\u27bf\U0001f300-\U0001faff]"  # noqa: RUF001
)


def facts(text: str) -> str:
    """In order: numbers, signs, units, stages, treatments, sites, verdicts, and each negation."""
    words = _TOKEN.findall(_abridged(text.lower()))
    found = []
    for place in compress(range(len(words)), map(_starts_a_fact, words)):
        word, following = words[place], "".join(words[place + 1 : place + 2])
        if word in _BEFORE_A_LETTER:
            found += [following] if len(following) == 1 else []
        else:
            found += [word, following] if word in _NEGATIONS or following in _AFTER_A_NUMBER else [word]
    return " ".join(found)


def _abridged(text: str) -> str:
    """Tokenizing is slow, and prose is mostly ordinary words. Only the first of each run can matter."""
    pieces = text.split()
    notable = list(map(_IS_NOTABLE.__getitem__, pieces))
    return " ".join(compress(pieces, map(or_, notable, [False, *notable])))


class _IsNotable(dict[str, bool]):
    """Asked of every word, so it is a plain look-up, without `lru_cache`'s record of what was used last."""

    def __missing__(self, piece: str) -> bool:
        if len(self) > 2**17:
            self.clear()
        words = _TOKEN.findall(piece)
        # Bare punctuation is notable, since it may stand between a fact and its next word.
        return self.setdefault(piece, not words or any(map(_starts_a_fact, words)))


_IS_NOTABLE = _IsNotable()


@lru_cache(maxsize=2**12)
def _starts_a_fact(word: str) -> bool:
    is_listed = word in _DECISIVE or word in _BEFORE_A_LETTER
    return is_listed or not word.isalpha() or word.endswith(_MEDICAL_ENDINGS)


def is_filler(words: set[str]) -> bool:
    return bool(words) and words <= _FILLER


def one_negates_the_other(first: set[str], second: set[str]) -> bool:
    """As `unresectable` does `resectable`, or `hypokalemia` does `hyperkalemia`."""
    both = first | second
    for word in first ^ second:
        opposites = [word.removeprefix(prefix) for prefix in _NEGATING_PREFIXES] + [
            word.replace("hypo", "hyper")
        ]
        if any(opposite != word and len(opposite) > 3 and opposite in both for opposite in opposites):
            return True
    return False
