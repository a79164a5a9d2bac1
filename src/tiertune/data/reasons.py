"""Why a row that was read is not in the corpus."""

from enum import StrEnum


class Reason(StrEnum):
    """In the order of the steps that give them."""

    INVALID_JSON = "invalid JSON"
    NOT_AN_OBJECT = "not a JSON object"
    INVALID_TEXT = "invalid Unicode"
    TOO_LARGE = "over the size limit"
    TOO_DEEP = "over the nesting limit"
    RAGGED = "more cells than columns"
    UNKNOWN_SHAPE = "unrecognised shape"
    MALFORMED_CHAT = "malformed conversation"
    MEDIA = "image, audio or video"
    MISSING_IMAGE = "missing image"
    UNREADABLE_IMAGE = "unreadable image"
    LARGE_IMAGE = "over the pixel limit"
    LABEL_LIST = "list of labels"
    PARTLY_TRAINED = "partly flagged answer"
    NO_GROUP = "empty group_by field"
    NO_PROMPT = "empty prompt"
    EMPTY_TEXT = "empty text"
    NO_ANSWER = "no answer"
    EMPTY_ANSWER = "empty answer"
    NO_SUCH_OPTION = "answer is no option"

    REPEATED_HEADER = "repeated header"
    FORGOTTEN = "forgotten"
    MARKED_BAD = "marked bad"
    NO_KEYWORD = "no keyword"
    TOO_SHORT = "too short"
    TOO_LONG = "too long"
    IDENTIFIER = "patient identifier"
    OVERLAPS_TEST = "overlaps a test set"
    OVERLAPS_BENCHMARK = "overlaps a benchmark"
    OVERLAPS_EVAL = "overlaps the eval set"
    DUPLICATE = "duplicate"
    NEAR_DUPLICATE = "near duplicate"
    OVER_CAP = "over max_rows"
    OVER_WEIGHT = "over its weight"


REASONS = tuple(Reason)
FAULTS = frozenset(REASONS[: REASONS.index(Reason.REPEATED_HEADER)])
"""Malformed, unsupported or answerless rows, which count towards `max_rejected_fraction`."""
UNSUPPORTED = frozenset(REASONS[REASONS.index(Reason.MEDIA) : REASONS.index(Reason.NO_GROUP)])
ASKED_FOR = frozenset(
    (
        *(Reason.FORGOTTEN, Reason.NO_KEYWORD, Reason.TOO_SHORT, Reason.TOO_LONG, Reason.IDENTIFIER),
        *(Reason.OVERLAPS_TEST, Reason.OVERLAPS_BENCHMARK, Reason.OVER_CAP, Reason.OVER_WEIGHT),
    )
)
"""Given only by a filter that the user has set."""


class Rejected(Exception):
    """`detail` goes into rejected.jsonl, so it quotes nothing of the row but names of fields and files."""

    def __init__(self, reason: Reason, detail: str | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
