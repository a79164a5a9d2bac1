"""Files as people and programs save them give the clean file's rows, or a message with the cause."""

import codecs
import datetime
import gzip
import io
import json

import pyarrow as pa
import pytest

from support.corpora import build, distinct_rows, jsonl, parquet, qa, table, workbook
from tiertune.data import limits
from tiertune.data.readers import json_files
from tiertune.errors import UserError
from tiertune.jobs.data import Ingest


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


PAIRS = [
    ("Which dose, in mg?", "2.50"),
    ("Où est la lésion ?", "Dans le côlon, “distal”; 5 µm."),
    ('Say "yes"\nor no', "None"),
    ("Which ward?", "007"),
]
ROWS = [qa(*pair) for pair in PAIRS]
CSV, JSONL = table(ROWS), jsonl(ROWS)
BODY = CSV.partition("\n")[2]
CELLS = [("question", "answer"), *PAIRS]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in PAIRS]

SAVED = {
    "bom.csv": codecs.BOM_UTF8 + CSV.encode(),
    "bom.jsonl": codecs.BOM_UTF8 + JSONL.encode(),
    "utf16.tsv": table(ROWS, delimiter="\t").encode("utf-16"),
    "utf16-unmarked.jsonl": JSONL.encode("utf-16-le"),
    "utf16-big.csv": codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": table(ROWS, delimiter=";"),
    "separator-line.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "titles.csv": "Text\nExported by,Oncology\n\n" + CSV,
    "empty-rows.csv": "question,answer\n,\n\n" + BODY + "\n , \n",
    "header-case.csv": " Question ,ANSWER\n" + BODY,
    "messages-as-text.csv": table([{"messages": json.dumps(chat)} for chat in CHATS]),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"authors": [{"name": "A"}], "version": 1, "data": ROWS}),
    "keyed.json": json.dumps({f"case{n}": row for n, row in enumerate(ROWS)}, indent=1),
    "columns.json": json.dumps({key: {n: row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}),
    "pretty-objects.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "really-lines.json": JSONL,
    "really-an-array.jsonl": json.dumps(ROWS),
    "really-json.csv": JSONL,
    "really-a-table.txt": CSV,
    "really-a-table.xlsx": CSV,
    "rows.jsonl.gz": gzip.compress(JSONL.encode()),
    "really-gzip.csv": gzip.compress(CSV.encode("utf-16")),
    "two-frames.csv.zst": zstd(CSV[:30].encode()) + zstd(CSV[30:].encode()),
    "rows.parquet": parquet(ROWS),
    "really-parquet.csv": parquet([{"messages": chat} for chat in CHATS]),
    "rows.xlsx": workbook(Notes=[["Exported in May"]], Cases=[["Cases"], [], *CELLS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_clean_rows(corpora, name):
    built = corpora.of(SAVED[name], name)
    assert built.texts == PAIRS
    assert built.rejections == []


REFUSED = {
    "empty.jsonl": ("", "holds no rows"),
    "header-only.csv": ("question,answer\n", "holds no rows"),
    "no-header.csv": (BODY, "add a header row"),
    "cut.json": (json.dumps(ROWS, indent=1)[:-30], "line 15: invalid JSON"),
    "comment.json": ("// May\n" + json.dumps(ROWS, indent=1), "no comments"),
    "two-lists.json": (json.dumps({"train": ROWS, "test": ROWS}), "train, test. Name one with `table`"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "cut off"),
    "cut.jsonl.zst": (zstd(JSONL.encode())[:-12], "cut off"),
    "cut.parquet": (parquet(ROWS)[:-12], "cut off"),
    "cut.xlsx": (workbook(Cases=CELLS)[:-40], "cut off"),
    "two-sheets.xlsx": (workbook(May=CELLS, June=CELLS), "one of its sheets: May, June"),
    "open-quote.csv": ('question,answer\nA?,B\nC?,"D\nE?,F\n', "line 3: a quoted cell is not closed"),
    "twice.csv": ("question,answer,Answer\nA?,B,C\n", "two columns are named 'answer'"),
    "cyrillic.csv": ("question,answer\nСтадия?,Вторая\n".encode("cp1251"), "set `encoding`"),  # noqa: RUF001
    "fenced.csv": (f"```csv\n{CSV}```\n", "code fence"),
    "login.csv": ("<!DOCTYPE html><title>Sign in</title>", "web page"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "image.csv": (bytes(range(256)) * 4, "not text"),
    "deep.json": ("[" * 100_000, "64 levels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_file_stops_the_build_with_its_name_and_the_cause(corpora, refused, name):
    content, cause = REFUSED[name]
    message = refused(corpora.of, content, name)
    assert name in message
    assert cause in message


def test_a_setting_settles_what_was_ambiguous(corpora):
    cyrillic = corpora.of(REFUSED["cyrillic.csv"][0], "rows.csv", {"encoding": "cp1251"})
    assert cyrillic.texts == [("Стадия?", "Вторая")]
    sheets = workbook(May=CELLS[:2], June=CELLS)
    assert corpora.of(sheets, "rows.xlsx", {"table": "June"}).texts == PAIRS
    nested = json.dumps({"result": {"train": ROWS[:1], "test": ROWS}})
    assert corpora.of(nested, "rows.json", {"table": "result.test"}).texts == PAIRS


def test_a_guess_about_a_file_is_reported(corpora):
    assert "Windows-1252" in corpora.of(SAVED["windows.csv"], "rows.csv").warnings
    assert "the header is on line 4" in corpora.of(SAVED["titles.csv"], "rows.csv").warnings
    assert "only the sheet 'Cases'" in corpora.of(SAVED["rows.xlsx"], "rows.xlsx").warnings


def test_a_value_that_looks_like_a_column_name_is_no_header(corpora, refused):
    message = refused(corpora.of, "ask,kind,reply\nA?,image,B\nC?,text,D\nE?,text,F\n", "rows.csv")
    assert "ask, kind, reply" in message


def test_numbers_and_dates_stay_as_typed(corpora):
    answers = [(7, "000"), (2.5, "0.00"), (0.15, "0%"), 4, 0.1 + 0.2, datetime.date(2024, 3, 1), True]
    cells = [CELLS[0], *((f"Question {n}", answer) for n, answer in enumerate(answers))]
    built = corpora.of(workbook(Cases=cells), "rows.xlsx")
    assert [answer for _, answer in built.texts] == ["007", "2.50", "15%", "4", "0.3", "2024-03-01", "TRUE"]
    lines = '{"question": "A", "answer": 2.50}\n{"question": "B", "answer": 123456789012345678901}\n'
    assert corpora.of(lines).texts == [("A", "2.50"), ("B", "123456789012345678901")]


def test_a_cell_may_exceed_128_kb(corpora):
    assert corpora.of(table([qa("Summarise.", "word " * 60_000)]), "rows.csv").texts[0][1] == "word " * 60_000


def test_a_faulty_row_is_rejected_alone_at_its_own_line(corpora):
    cells = 'question,answer\n"A\nB?",C\nD?,E,F\nquestion,answer\nG?\nH?,I\n'
    expected = [(4, "more cells than columns"), (5, "repeated header"), (6, "empty answer")]
    assert corpora.of(cells, "rows.csv").rejections == expected
    lines = JSONL.encode() + b'{"question": "caf\xe9", "answer": "x"}\n\n{"question": "A", "answer": NaN}\n'
    assert corpora.of(lines).rejections == [(5, "invalid Unicode"), (7, "empty answer")]
    assert corpora.of("oops\n" + JSONL).rejections == [(1, "invalid JSON")]


def test_quotes_in_a_tsv_that_has_no_quoting_are_text(corpora):
    built = corpora.of('question\tanswer\n"Tis" means?\tIn situ\nSize?\t2"\n', "rows.tsv")
    assert built.texts == [('"Tis" means?', "In situ"), ("Size?", '2"')]


def test_plain_text_gives_a_row_for_each_paragraph(corpora):
    built = corpora.of("First, with commas,\nand a second line.\n\n\nSecond.\n", "notes.txt")
    assert built.texts == ["First, with commas,\nand a second line.", "Second."]


def test_a_json_document_reads_the_same_wherever_its_chunks_end(corpora, monkeypatch):
    rows = [qa(f"Case {n}", 10**n + 0.25, extra=[None, True, "é\\"]) for n in range(12)]
    monkeypatch.setattr(json_files, "MAX_ROW_BYTES", 160)
    built = corpora.of(json.dumps({"count": 12345.678, "rows": rows}, indent=1), "rows.json")
    assert built.texts == [(row["question"], str(row["answer"])) for row in rows]
    assert sorted(built.sides) == list(range(4, 4 + 9 * 12, 9))


def test_rows_under_a_repeated_key_are_all_read(corpora):
    text = '{"1": {"question": "A", "answer": "B"}, "1": {"question": "C", "answer": "D"}}'
    assert corpora.of(text, "rows.json").texts == [("A", "B"), ("C", "D")]


def test_a_saved_arrow_dataset_is_read_and_its_splits_are_not_mixed(corpora):
    from datasets import Dataset, DatasetDict

    project = corpora.project({}, {"rows": {"path": "saved"}})
    splits = {"train": Dataset.from_list(ROWS), "test": Dataset.from_list(ROWS[:1])}
    DatasetDict(splits).save_to_disk(project / "saved")
    with pytest.raises(UserError, match="saved/test, saved/train"):
        build(project)
    with project.config() as config:
        config["data"]["sources"]["rows"]["path"] = "saved/train"
    assert build(project).texts == PAIRS


@pytest.mark.parametrize(
    ("path", "count"), [("in", 4), ("in/*.csv", 1), ("in/**/*.jsonl", 3), ("in/may [1].csv", 1)]
)
def test_a_path_is_a_file_a_folder_or_a_glob(corpora, path, count):
    files = {
        "in/may [1].csv": table(ROWS[:1]),
        "in/b/june.jsonl": ROWS[1:],
        "in/README.md": "Hi",
        "in/.x.csv": "",
    }
    assert corpora.build(files, {"rows": {"path": path}}).summary["read"] == count


@pytest.mark.parametrize("path", ["absent.csv", "absent/*.csv"])
def test_a_missing_source_is_named(corpora, path):
    with pytest.raises(UserError, match=r"data\.sources\.rows\.path: absent"):
        corpora.build({}, {"rows": {"path": path}})


def test_a_changed_source_is_read_again_alone(corpora):
    project = corpora.project({"a.jsonl": ROWS, "b.jsonl": distinct_rows(3)})
    before = {name: project.build(Ingest, name) for name in "ab"}
    project.write_rows(distinct_rows(4), "b.jsonl")
    with project.config() as config:
        config["data"]["eval_fraction"] = 0.3
        config["data"]["sources"]["a"] |= {"licence": "MIT", "max_rows": 2}
    assert project.build(Ingest, "a") == before["a"]
    assert project.build(Ingest, "b") != before["b"]


def test_moving_a_file_outside_the_project_leaves_the_corpus_its_key(corpora):
    places = [corpora.project({"rows.jsonl": ROWS}) / "rows.jsonl" for _ in range(2)]
    keys = {corpora.build({}, {"rows": {"path": str(path)}}).folder.name for path in places}
    assert len(keys) == 1


def test_a_row_over_a_limit_is_rejected_with_that_limit(corpora):
    deep = json.loads("[" * 70 + "]" * 70)
    built = corpora.of([qa("A", "x" * 17 * 2**20), qa("B", deep), qa("C", "D")])
    assert built.rejections == [(1, "over the size limit"), (2, "over the nesting limit")]
    assert built.texts == [("C", "D")]


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_an_endless_cell_stops_the_build(corpora, refused, name):
    start = 'question,answer\nA,"' if name == "rows.csv" else '[{"question": "'
    assert "16 MiB" in refused(corpora.of, start + "x" * 18 * 2**20, name)


def compressed_arrow(rows):
    columns, file = pa.Table.from_pylist(rows), io.BytesIO()
    with pa.ipc.new_file(file, columns.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(columns)
    return file.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda rows: gzip.compress(jsonl(rows).encode()),
        lambda rows: zstd(jsonl(rows).encode()),
        lambda rows: workbook(
            rows=[["question", "answer"], *([f"{n}", f"{n}{rows[0]['answer']}"] for n in range(300))]
        ),
        parquet,
        compressed_arrow,
    ],
    ids=["gzip", "zstd", "xlsx", "parquet", "arrow"],
)
def test_a_file_that_expands_without_end_is_refused(corpora, refused, monkeypatch, pack):
    monkeypatch.setattr(limits, "ALWAYS_EXPANDED_BYTES", 2**20)
    assert "over 200 times" in refused(corpora.of, pack([qa("Q", "a" * 30_000)] * 300))
