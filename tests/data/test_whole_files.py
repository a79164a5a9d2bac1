"""No row of a file vanishes, and what a file says about its values is kept."""

import bz2
import csv
import io
import json
import lzma
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.corpora import distinct_rows, jsonl, qa, table, workbook
from tiertune.data.limits import Unreadable
from tiertune.data.readers import read_rows
from tiertune.data.readers.raw import Hints

ROWS = distinct_rows(3)
PAIRS = [tuple(row.values()) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    """A file's raw fields, before any shape is made of them."""

    def read(content, name="rows", **settings):
        (tmp_path / name).write_bytes(content)
        hints = Hints(lambda names: {"question", "answer"} <= set(names), print, **settings)
        return [row.fields for row in read_rows(tmp_path / name, hints, tmp_path)]

    return read


def test_a_second_array_stops_the_build_until_table_names_one(corpora, refused, shared_cases):
    content = (shared_cases / "two_arrays.json").read_bytes()
    assert "train, more. Name one with `table`" in refused(corpora.of, content, "rows.json")
    assert corpora.of(content, "rows.json", {"table": "more"}).summary["read"] == 2
    other_names = json.dumps({"first": ROWS, "second": [{"q": "A?", "a": "B"}]})
    assert "first, second" in refused(corpora.of, other_names, "rows.json")


@pytest.mark.parametrize("other", [[["A?", "B"]], {"test": ROWS}, [{"name": "A"}]])
def test_whatever_else_may_hold_rows_is_warned_of(corpora, other):
    built = corpora.of(json.dumps({"rows": ROWS, "other": other}), "rows.json")
    assert built.texts == PAIRS
    assert "only 'rows' was read" in built.warnings


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS[:1]) + json.dumps(ROWS[1:]),
        f'{{"rows": {json.dumps(ROWS[:1])}, "notice": NaN, "rows": {json.dumps(ROWS[1:])}}}',
        json.dumps(ROWS, indent=1).replace("}\n]", "},\n]"),
        json.dumps({key: {f"case{n}": row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}),
    ],
    ids=["two documents", "one key twice", "last comma", "columns by id"],
)
def test_all_rows_of_a_document_are_read(corpora, text):
    built = corpora.of(text, "rows.json", eval_fraction=0)
    assert (built.texts, built.warnings) == (PAIRS, "")


def test_a_document_keeps_spellings_and_rejects_half_a_character_alone(corpora):
    text = '[{"question": "A", "answer": 1e-05, "x": NaN}, {"question": "B", "answer": "\\ud83d"}]'
    built = corpora.of(text, "rows.json")
    assert (built.texts, built.rejections) == ([("A", "1e-05")], [(2, "invalid Unicode")])


def test_a_stray_quote_that_swallows_rows_is_warned_of(corpora, shared_cases):
    built = corpora.of((shared_cases / "stray_quotes.csv").read_bytes(), "rows.csv")
    assert built.summary["read"] == 2
    assert "the cell on line 3 holds what look like 4 more rows" in built.warnings
    across_columns = 'id\tquestion\tanswer\n1\t"Tis?\tIn situ\n2\tA?\tB\n3\tSize?\t2"\n4\tC?\tD\n'
    assert corpora.of(across_columns, "rows.tsv").warnings.count("line 2 holds what look like 2 more") == 1


def test_prose_on_several_lines_is_no_swallowed_row(corpora, shared_data):
    with (shared_data / "medquad_cancer.csv").open(encoding="utf-8") as file:
        rows = [qa(row["question"], row["answer"][:600]) for row in csv.DictReader(file)]
    assert "quote" not in corpora.of(table([*rows, qa("A?", "Yes\nbut, slowly")]), "rows.csv").warnings


def test_a_table_without_a_header_is_read_once_its_columns_are_named(corpora, refused, shared_cases):
    content = (shared_cases / "no_header.csv").read_bytes()
    message = refused(corpora.of, content, "rows.csv")
    assert "seems to have no header. Name its 6 columns in order with `columns" in message
    assert "Wool" not in message
    source = {"columns": ["ask", *"abcd", "key"], "prompt": "{ask} {a} {b} {c} {d}", "response": "{key}"}
    assert [answer for _, answer in corpora.of(content, "rows.csv", source).texts] == ["B", "C"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.txt", "rows.xlsx"])
def test_columns_name_any_kind_of_table(corpora, name):
    content = workbook(Rows=PAIRS) if name == "rows.xlsx" else "".join(f"{q};{a}\n" for q, a in PAIRS)
    assert corpora.of(content, name, {"columns": ["question", "answer"]}).texts == PAIRS


def test_a_column_without_a_name_is_a_field(read):
    assert read(b",question,answer\n7,A?,B\n", "rows.csv") == [{"column 1": "7"} | qa("A?", "B")]


@pytest.mark.parametrize("ending", [b"", b"\n\n"])
def test_a_text_on_each_line_is_not_taken_for_one_row(corpora, refused, shared_cases, ending):
    content = (shared_cases / "one_per_line.txt").read_bytes() + ending
    assert "no blank lines between them. Set `row_per` to line" in refused(corpora.of, content, "rows.txt")
    assert corpora.of(content, "rows.txt", {"row_per": "line"}).texts == content.decode().split("\n")[:30]


def test_lines_that_may_be_one_text_are_one_row_with_a_warning(corpora):
    text = "\n".join(question for question, _ in map(dict.values, distinct_rows(6)))
    built = corpora.of(text, "rows.txt")
    assert built.texts == [text]
    assert "`row_per`" in built.warnings
    whole = corpora.of(f"{text}\n\n{text}", "rows.txt", {"row_per": "file"}, eval_fraction=0)
    assert (whole.texts, whole.warnings) == ([f"{text}\n\n{text}"], "")


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, bytes])
def test_content_and_not_the_name_tells_the_compression(read, pack):
    assert read(pack(jsonl(ROWS).encode()), "rows.jsonl.gz") == ROWS


def test_zstd_may_start_with_a_frame_to_skip(read):
    packed = pa.compress(jsonl(ROWS).encode(), "zstd", asbytes=True)
    assert read(struct.pack("<III", 0x184D2A50, 4, len(packed)) + packed) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("answer", ["5 µg", "£5 or €6", "naïve", "it\u2019s", "Não há informação"])
@pytest.mark.parametrize("before", [0, 3000])
def test_a_lone_sign_beyond_ascii_is_read_rightly_wherever_it_is(read, encoding, answer, before):
    rows = [qa("Which box?", "North")] * before + [qa("Price?", answer)]
    assert read(table(rows).encode(encoding), "rows.csv") == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_text_is_read_wherever_its_characters_fall(read, encoding):
    for shift in range(8):
        rows = [qa("a" * shift, "癌😀" * 90)]
        assert read(table(rows).encode(encoding), "rows.csv") == rows


def test_utf8_with_words_own_bullets_is_read_as_utf8(read):
    """The library scores these private-use characters worse than their bytes in Windows-1252."""
    rows = [qa(f"Plan {n}?", "\uf0b7 Repeat the scan\n\uf0b7 Refer to surgery") for n in range(200)]
    assert read(table(rows).encode(), "rows.csv") == rows


def test_encoding_overrides_the_guess(read):
    rows = [qa("Une lésion?", "Non")]
    assert read(table(rows).encode("mac-roman"), "rows.csv", encoding="mac-roman") == rows


def test_half_a_utf16_character_at_the_end_is_one_error(read):
    with pytest.raises(Unreadable, match="cut off"):
        read(table(ROWS).encode("utf-16")[:-1], "rows.csv")


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_the_hubs_class_numbers_become_their_names(read, tmp_path, kind):
    from datasets import ClassLabel, Dataset, Features, List, Value

    label = ClassLabel(names=["torn", "wet"])
    features = Features(label=label, tags=List(label), part={"state": label}, count=Value("int64"))
    columns = {"label": [1, -1], "tags": [[0, 1], []], "part": [{"state": 0}, None], "count": [1, -1]}
    dataset = Dataset.from_dict(columns, features)
    dataset.to_parquet(tmp_path / "parquet")
    dataset.save_to_disk(tmp_path / "saved")
    path = tmp_path / "parquet" if kind == "parquet" else next((tmp_path / "saved").glob("*.arrow"))
    assert read(path.read_bytes()) == [
        {"label": "wet", "tags": ["torn", "wet"], "part": {"state": "torn"}, "count": 1},
        {"label": None, "tags": [], "part": None, "count": -1},
    ]


def test_class_names_in_the_hubs_older_form_and_a_number_without_one(read):
    def content(numbers):
        spans = {"_type": "Sequence", "feature": {"tag": {"_type": "ClassLabel", "names": ["O", "B"]}}}
        about = {"huggingface": json.dumps({"info": {"features": {"spans": spans}}})}
        pq.write_table(pa.table({"spans": [{"tag": numbers}]}, metadata=about), file := io.BytesIO())
        return file.getvalue()

    assert read(content([1, 0])) == [{"spans": {"tag": ["B", "O"]}}]
    with pytest.raises(Unreadable, match="class 2, but the file names only 2"):
        read(content([2]))


def test_a_lone_conversation_is_a_row_and_not_a_list_of_rows(read):
    row = {"conversation": [{"human": "A?", "assistant": "B"}]}
    assert read(json.dumps(row).encode(), "rows.jsonl") == [row]
