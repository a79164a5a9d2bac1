"""A file to questions, against what the same rows become in training."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiertune.config.data import Reading, Source
from tiertune.data.ingestion import SourceReader, screen_identifiers
from tiertune.data.notes import Notes
from tiertune.errors import UserError
from tiertune.serving.reading import InputFile

SECRET = "the right answer"
USER, SAID = {"role": "user", "content": "Which stage?"}, {"role": "assistant", "content": SECRET}
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]
CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
CHATML = "<|im_start|>user\nWhich stage?<|im_end|>\n<|im_start|>assistant\n"
NOTES = {"prompt": "{note} Which stage?", "response": "{stage}", "system": "You work at {site}."}

# A source's settings, a row without its answer, and what gives it one.
SHAPES = {
    "templates": (NOTES, {"note": "MRN: 12345678, T2 N0.", "site": "A"}, {"stage": SECRET}),
    "alpaca": ({"system": "Be brief."}, {"instruction": "Stage it.", "input": "T2"}, {"output": SECRET}),
    "passage": ({}, {"question": "Which?", "context": "T2 N0"}, {"answer": SECRET, "reasoning": SECRET}),
    "text": ({}, {"text": "T2 N0"}, {"label": SECRET}),
    "case": ({}, {"history": "T2 N0"}, {"reasoning": SECRET, "conclusion": SECRET}),
    "problem": ({}, {"problem": "T2 N0"}, {"solution": SECRET}),
    "options": ({}, {"question": "Which?", "options": {"A": "one", "B": "two"}}, {"answer_idx": "B"}),
    "pair": ({}, {"prompt": "Which?"}, {"chosen": SECRET, "rejected": "wrong"}),
    "chat": ({}, {"messages": [*EARLIER, USER]}, {"messages": [*EARLIER, USER, SAID]}),
    "sharegpt": ({}, {"conversations": [{"from": "human", "value": "Which?"}]}, {"response": SECRET}),
    "agent": (
        {},
        {"messages": (calls := [USER, CALL, {"role": "tool", "content": "T2"}]), "tools": [{"name": "look"}]},
        {"messages": [*calls, SAID]},
    ),
    "ignored": (
        {"ignore_columns": ["answer", "messages"]},
        {"prompt": "Which?", "answer": "old", "messages": [USER]},
        {"output": SECRET},
    ),
    "target": ({"system": "Write {target}."}, {"text": "T2 N0", "target": "Dutch"}, {"summary": SECRET}),
    "rendered": ({}, {"text": CHATML}, {"text": f"{CHATML}{SECRET}<|im_end|>"}),
}


def written(tmp_path, rows, name="rows.jsonl"):
    text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def ask(path, identifiers="count", options=None, **sources):
    readings = {name: Reading(**settings) for name, settings in sources.items()}
    return InputFile(path, options or {}).ask(readings, identifiers).questions


def prompts(questions):
    return [question.error or question.content["messages"][-1]["content"] for question in questions]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_row_is_asked_as_it_was_trained_with_its_answer_or_without(shape, tmp_path):
    settings, bare, answer = SHAPES[shape]
    path = written(tmp_path, [bare | answer] * 2)
    reader = SourceReader(
        Source(path="-", **settings), "key", {"f": path}, tmp_path, Notes(), benchmark=False
    )
    [rows] = reader.batches(())
    screen_identifiers(rows, "redact", Notes())
    trained = {key: value for key, value in rows[0].content.items() if key != "rejected"}
    expected = trained | {"messages": trained["messages"][:-1]}
    assert SECRET not in json.dumps(expected) and "12345678" not in json.dumps(expected)
    for row in (bare | answer, bare):
        questions = ask(written(tmp_path, [row] * 2), "redact", own=settings)
        assert [question.content for question in questions] == [expected] * 2


def test_every_format_gives_the_same_questions(tmp_path):
    rows = [{"note": "T1, N0.", "site": "A"}, {"note": "T2 µ", "site": "B"}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    book = openpyxl.Workbook()
    for cells in (["note", "site"], *(list(row.values()) for row in rows)):
        book.active.append(cells)
    book.save(tmp_path / "rows.xlsx")
    written(tmp_path, json.dumps(rows), "rows.json")
    written(tmp_path, "\ufeffNote;Site\r\nT1, N0.;A\r\nT2 µ;B\r\n", "rows.csv")
    for path in tmp_path.iterdir():
        assert prompts(ask(path, notes=NOTES)) == ["T1, N0. Which stage?", "T2 µ Which stage?"], path


def test_every_row_has_its_line_and_a_bad_one_its_reason(tmp_path):
    lines = ['{"prompt": "a", "label": false}', '{"prompt": ', "", '{"prompt": " "}', '{"prompt": "\\ud800"}']
    lines += ['{"prompt": "Call 555-867-5309"}', '{"prompt": "Which?", "image": "7.png"}']
    questions = ask(written(tmp_path, "\n".join(lines)), "drop", own={})
    assert [question.line for question in questions] == [1, 2, 4, 5, 6, 7]
    assert [text.partition(":")[0] for text in prompts(questions)] == [
        *("a", "invalid JSON", "empty prompt", "invalid Unicode", "patient identifier"),
        "missing image",
    ]


def test_the_source_is_inferred_only_where_the_choice_changes_no_prompt(tmp_path):
    plain, stage = {"prompt": "{note}"}, {"prompt": "Stage {note}"}
    path = written(tmp_path, "id,note\n1,T1\n", "rows.csv")
    assert prompts(ask(path, chats={}, other=NOTES, stage=stage)) == ["Stage T1"]
    assert prompts(ask(path, one=plain, two=plain | {"ignore_columns": ["id"]})) == ["T1"]
    with pytest.raises(UserError, match=r"plain, stage all fit.*--source NAME"):
        ask(path, plain=plain, stage=stage)
    with pytest.raises(UserError, match="other needs the field 'note' and the field 'site'"):
        ask(path, other=NOTES)


def test_a_chat_is_a_finished_prompt_and_still_gets_the_system_prompt(tmp_path):
    [question] = ask(written(tmp_path, [{"messages": [USER]}]), own=NOTES | {"system": "Be brief."})
    assert question.content["messages"] == [{"role": "system", "content": "Be brief."}, USER]


def test_lines_of_plain_text_are_never_run_together_on_a_guess(tmp_path):
    path, source = written(tmp_path, "T1 N0\nT4 N2\n", "notes.txt"), {"prompt": "Stage {note}"}
    with pytest.raises(UserError, match="Set `--row-per` to line"):
        ask(path, own=source)
    assert prompts(ask(path, options={"row_per": "line"}, own=source)) == ["Stage T1 N0", "Stage T4 N2"]


def test_a_source_without_a_header_reads_files_with_one_and_without(tmp_path):
    source = {"prompt": "{note}", "columns": ["stage", "note"]}
    for text in ("I,T1 N0.\nII,T3 N0.\n", "note,id\nT1 N0.,1\nT3 N0.,2\n"):
        assert prompts(ask(written(tmp_path, text, "rows.csv"), own=source)) == ["T1 N0.", "T3 N0."]
