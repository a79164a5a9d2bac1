import json

import pytest

from support.corpora import build, qa
from tiertune.data.identifiers import find_identifiers, redact, redact_within

FOUND = [
    ("Write to jo.lee+1@mail.example.org.", "Write to [EMAIL]."),
    ("Call (415) 555-0134 or 415-555-0134.", "Call [PHONE] or [PHONE]."),
    ("Call +44 20 7946 0958.", "Call [PHONE]."),
    ("Tel: 020 7946 0958", "Tel: [PHONE]"),
    ("SSN 123-45-6789, ssn: 123456789", "SSN [SSN], ssn: [SSN]"),
    ("MRN: A0048213, pT3 N1", "MRN: [RECORD_NUMBER], pT3 N1"),
    ("Medical record no. 12-34-56", "Medical record no. [RECORD_NUMBER]"),
    ("DOB 03/14/1962, seen 01/02/2024", "DOB [DATE_OF_BIRTH], seen 01/02/2024"),
    ("She was born on March 3rd, 1962.", "She was born on [DATE_OF_BIRTH]."),
    ("Lives at 42 Old Mill Road, Apt 3, Springfield, IL 62704.", "Lives at [ADDRESS]."),
    ("Address: Lindenweg 12, 10115 Berlin, on cisplatin 75 mg", "Address: [ADDRESS], on cisplatin 75 mg"),
    ("Patient name: José de la Cruz, KRAS G12C", "Patient name: [NAME], KRAS G12C"),
    ("Seen today.\nName: LEE, JO NCT01234567", "Seen today.\nName: [NAME] NCT01234567"),
    ("Name: Jo Lee Stage: II", "Name: [NAME] Stage: II"),
    ("Mrs. O'Neil, Stage IIIB", "Mrs. [NAME], Stage IIIB"),
    ("Patient: Jo A. Lee", "Patient: [NAME]"),
]
CLINICAL = [
    "Oxaliplatin 85 mg/m2, 5-FU 400 mg/m2 then 2400 mg/m2 over 46 h; titrate 250-500-1000 mg.",
    "ypT3 N1b M0, cT4aN2M1c, 50.4 Gy in 28 fractions, 12 Lead ECG, ICD-10 C18.7, 8140/3.",
    "BRAF V600E, c.1799T>A, NM_004333.6:c.1799T>A, rs113488022, chr7:140453136, t(9;22), c.88+1234567890G>T.",
    "NCT01234567, EudraCT 2004-001234-56, ISRCTN12345678, NCI-2011-01234, PMID 21645374.",
    "Drug name: Cisplatin. Patient: Stage IV. The patient is 64, born in 1962. Platelets 150 000 - 450 000.",
]


@pytest.mark.parametrize(("text", "redacted"), FOUND)
def test_an_identifier_is_found_and_nothing_around_it_is_lost(text, redacted):
    assert redact(text) == redacted
    assert [f"[{kind.upper()}]" in redacted for kind in find_identifiers(["Plain.", text])[1]] == [True]


@pytest.mark.parametrize("text", CLINICAL)
def test_doses_stages_variants_and_trial_numbers_survive(text):
    assert redact(text) == text
    assert find_identifiers([text]) == [[]]


CALL = {"name": "open_chart", "arguments": {"mrn": 4821377, "mg": 5}}
ROWS = [
    qa("Stage of MRN 4821377?", "II"),
    {"messages": [{"role": "user", "content": "Open it."}, {"role": "assistant", "tool_calls": [CALL]}]},
    qa("Unanswered, of MRN 4821377", ""),
    qa("What is T2?", "Into the muscle."),
]


@pytest.mark.parametrize(
    ("action", "kept", "quoting"), [("count", 3, {"train.jsonl"}), ("redact", 3, set()), ("drop", 1, set())]
)
def test_identifiers_are_counted_and_only_the_corpus_may_hold_them(corpora, capsys, action, kept, quoting):
    project = corpora.project({"rows.jsonl": ROWS}, identifiers=action, eval_fraction=0)
    built = build(project)
    assert built.summary["sources"]["rows"]["identifiers"] == {"record_number": 2}
    assert built.summary["train"] == kept
    files = [path for path in (project / "results").rglob("*") if path.is_file()]
    searched = [path for path in files if action != "count" or "store" not in path.parts]
    assert {path.name for path in searched if b"4821377" in path.read_bytes()} == quoting
    assert "4821377" not in capsys.readouterr().err


def test_redaction_leaves_other_arguments_their_types(corpora):
    [call] = corpora.of(ROWS, identifiers="redact").kept[1]["messages"][1]["tool_calls"]
    assert call["function"]["arguments"] == {"mrn": "[RECORD_NUMBER]", "mg": 5}


def test_a_list_is_labelled_by_its_key(corpora):
    call = {"name": "open_charts", "arguments": {"mrn": [4821377, 4821378]}}
    row = {"messages": [{"role": "user", "content": "Open."}, {"role": "assistant", "tool_calls": [call]}]}
    [kept] = corpora.of([row], identifiers="redact").kept
    assert kept["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"mrn": ["[RECORD_NUMBER]"] * 2}


def test_an_error_about_a_table_without_a_header_quotes_no_identifier(corpora, refused):
    assert "4821377" not in refused(corpora.of, "MRN 4821377,II\nMRN 4821378,III\n", "rows.csv")


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("text", "redacted"), FOUND)
def test_an_identifier_is_found_inside_json_which_stays_valid(text, redacted, depth):
    wrapped, expected = f'Letter "7"\n{text}\tEnd', f'Letter "7"\n{redacted}\tEnd'
    for _ in range(depth):
        wrapped, expected = json.dumps({"note": wrapped}), json.dumps({"note": expected})
    assert redact(wrapped) == expected
    assert find_identifiers([wrapped]) == find_identifiers([text])


def test_keys_that_identify_are_redacted_and_lose_no_value():
    assert redact_within({"a@b.org": 1, "c@d.org": 2}) == {"[EMAIL]": 1, "[EMAIL] 2": 2}


@pytest.mark.parametrize("unit", ["1.5-2.", "\\"])
def test_a_long_run_beside_an_address_is_scanned_once(unit):
    """Scanned from each of its starts, it would take hours."""
    run = unit * (2**20 // len(unit))
    assert redact(f"{run} jo@example.org {'x.' * 40}lee@example.org") == f"{run} [EMAIL] [EMAIL]"
