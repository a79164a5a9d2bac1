"""Finds and redacts what may identify a patient, by its form or by its label.

Each pattern suits both RE2, which picks out the few texts with a match, and `re`, which edits them.
Where a pattern has a group, that is the identifier and the rest is its label.
`re` backtracks, so no pattern may scan one stretch of text from many starts.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

from tiertune.data.patterns import matches

_COLON = r"[\"']?[ \t]*[:=#][ \xa0\t\"'#]*"
_GAP = r"[ \xa0\t\"':=#.\[]*(?:(?:is|was|on)[ \t]+)?"
_NUMBER = r"[ _]?(?:number|no|num|id)"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = rf"\d+[-/.]\d\d?[-/.]\d+|{_MONTH} {_DAY},? \d{{4}}|{_DAY}[ -](?:of )?{_MONTH},?[ -]\d\d+|\d{{8}}"
_WORD = r"(?:O['’])?[A-ZÀ-Þ][a-zß-ž][A-Za-zÀ-ž'’-]*"  # noqa: RUF001
_NEXT_WORD = rf" (?:[A-Z]\.? |(?:van|von|de|der|da|del|la) )*{_WORD}"
_CAPITALS = r"[A-Z][A-Z'-]+"
_NAME = rf"{_WORD}(?:,?{_NEXT_WORD}(?:{_NEXT_WORD})?)?|{_CAPITALS}(?:,? (?:{_CAPITALS}\b|{_WORD}))?"
_STREET = "Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Terrace|Place|Way|Parkway"
_FLAT = r"(?:\.?,? (?:Apt|Suite|Unit)\.? ?#?\w+)?"
_ZIP = r",? [A-Z][A-Z] \d{5}(?:-\d{4})?"

PATTERNS = {
    "email": r"\b[\w.%+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z][A-Za-z]+\b",
    "ssn": rf"\b\d{{3}}-\d\d-\d{{4}}\b|\b(?i:ssn|social security(?:{_NUMBER})?){_GAP}(\d(?: ?\d){{8}})\b",
    "record_number": (
        rf"\b(?i:mrn|medical[ _]record(?:{_NUMBER})?|(?:record|chart|hospital|nhs|account|patient){_NUMBER})"
        rf"{_GAP}(\d{{3}} \d{{3}} \d{{4}}|[A-Za-z]*-?(?:\d+-)*\d{{3}}[\w-]+|(?:\d+-)+\d\d+)\b"
    ),
    "date_of_birth": rf"\b(?i:dob|d\.o\.b|date[ _]of[ _]birth|birth[ _]?date|born){_GAP}({_DATE})\b",
    "phone": (
        r"(?:\+?\b1[ .-])?(?:\(\d{3}\) ?|\b[2-9]\d\d[.-])\d{3}[ .-]\d{4}\b"
        r"|\B\+[1-9]\d?\d?(?:[ -]?\(?\d\)?){8,12}\b"
        rf"|\b(?i:phone|telephone|tel|mobile|fax)(?i:{_NUMBER})?{_GAP}(\(?\d(?:[ ().-]*\d){{6,11}})\b"
    ),
    "address": (
        rf"\b\d+[A-Za-z]? (?:(?:{_WORD}|[NSEW]\.?|\d+(?:st|nd|rd|th)) ){{1,3}}(?:{_STREET})\b{_FLAT}"
        rf"(?:\.?,(?: {_WORD})+{_ZIP})?"
        rf"|\b(?i:address){_COLON}((?:\d+[A-Za-z]?(?: {_WORD})+|(?:{_WORD} )+\d+[a-z]?){_FLAT}"
        rf"(?:\.?,(?: \d{{4,5}})?(?: {_WORD})+)?(?:{_ZIP})?)"
    ),
    "name": (
        rf"(?:\b(?i:(?:patient(?:'s)?|full|first|last|family|given)[ _]?name|surname){_COLON}"
        rf"|(?m:^)[ \t]*name{_COLON}|(?:^|[^A-Za-z ]) *(?:Name|NAME){_COLON}|\b[Mm]y name is )({_NAME})"
        rf"|\b(?:Mr|Mrs|Ms|Miss)\.? ({_WORD}(?:{_NEXT_WORD})?)"
        rf"|\b(?:Patient|PATIENT){_COLON}({_WORD}{_NEXT_WORD}|{_CAPITALS}, {_CAPITALS}\b)"
    ),
}
_ANY = "|".join(f"(?:{pattern})" for pattern in PATTERNS.values())
_UNIT = re.compile(r" ?(?:[mµunk]?g|mcg|m[lL]|c?Gy|IU|units|mmol)\b")
_COMPILED = {kind: re.compile(pattern, re.ASCII) for kind, pattern in PATTERNS.items()}
# An address could start at each dot or hyphen of a long run. If the first start fails so do all, and
# the run is passed over whole.
_COMPILED["email"] = re.compile(rf"{PATTERNS['email']}|(?P<passed_over>\b[\w.%+-]{{32,}})", re.ASCII)
_ESCAPE = re.compile(r"\\++(u[0-9a-fA-F]{4}|[nrt\"'/]|)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "": "\\"}


def find_identifiers(texts: Sequence[str]) -> list[list[str]]:
    """The kinds of identifier in each text."""
    found: list[list[str]] = [[] for _ in texts]
    both = [f"{text}\n{_ESCAPE.sub(_unescaped, text)}" if "\\" in text else text for text in texts]
    suspects = [index for index, match in enumerate(matches(both, _ANY)) if match]
    for kind, pattern in PATTERNS.items() if suspects else ():
        for index, match in zip(suspects, matches([both[i] for i in suspects], pattern), strict=True):
            if match and redact(texts[index], [kind]) != texts[index]:
                found[index].append(kind)
    return found


def redact(text: str, kinds: Iterable[str] = PATTERNS) -> str:
    """JSON in a text is also searched as it reads: in `\\nMRN`, the label does not start a word."""
    for kind in kinds:
        if "\\" in text:
            text = _replaced(text, _escaped_spans(text, kind), kind)
        text = _replaced(text, _spans(text, kind), kind)
    return text


def redact_within(value: Any, key: str = "") -> Any:
    """Redact every text in a JSON value. In a tool's arguments, a key is the label of its value."""
    if isinstance(value, dict):
        redacted: dict[str, Any] = {}
        for at, (name, item) in enumerate(value.items()):
            shown = redact(name)
            redacted[f"{shown} {at + 1}" if shown in redacted else shown] = redact_within(item, shown)
        return redacted
    if isinstance(value, list):
        return [redact_within(item, key) for item in value]
    label, text = f'"{key}": ', redact(str(value))
    text = redact(label + text).partition('": ')[2]
    return value if text == str(value) else text


def _spans(text: str, kind: str) -> list[tuple[int, int]]:
    spans = []
    for match in _COMPILED[kind].finditer(text):
        start, end = match.span(match.lastindex or 0)
        if match.lastgroup == "passed_over":
            continue
        if kind in ("phone", "ssn") and not match.lastindex and _UNIT.match(text, end):
            continue  # Dose steps, such as 250-500-1000 mg.
        if kind == "name" and text.startswith(":", end) and " " in text[start:end]:
            end = text.rindex(" ", start, end)  # The last word is the next label: `Name: Jo Lee Born: ...`.
        spans.append((start, end))
    return spans


def _escaped_spans(text: str, kind: str) -> list[tuple[int, int]]:
    """What is found once the escapes are undone, by its place in `text`."""
    if not (spans := _spans(_ESCAPE.sub(_unescaped, text), kind)):
        return []
    places, saved = [], [0]
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - saved[-1])
        saved.append(saved[-1] + len(escape[0]) - 1)
    return [
        (start + saved[bisect_left(places, start)], end + saved[bisect_left(places, end)])
        for start, end in spans
    ]


def _unescaped(escape: re.Match[str]) -> str:
    """One character, however many times it was escaped."""
    code = escape[1]
    return chr(int(code[1:], 16)) if code.startswith("u") else _ESCAPED.get(code, code)


def _replaced(text: str, spans: list[tuple[int, int]], kind: str) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return f"[{kind.upper()}]".join(
        text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)
    )
