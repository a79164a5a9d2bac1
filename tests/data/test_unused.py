"""No part of a row, and no large part of a source, is left out unsaid."""

import json
import random
from itertools import count

import pytest
import yaml

from support.corpora import distinct_rows, prose, qa


def unused(built):
    return built.summary["sources"]["rows"]["unused_columns"]


def test_an_unused_column_is_named_once_until_it_is_listed(corpora, capsys):
    rows = distinct_rows(30, **{"Exported at": "May", "<b>, 2024": 1, "blank": " ", "none": []})
    built = corpora.of(rows)
    terminal, report = capsys.readouterr().err, (built.folder / "report.html").read_text()
    assert (terminal.count("Exported at"), report.count("Exported at"), "<b>" in report) == (1, 1, False)
    assert unused(built) == {"<b>, 2024": 30, "Exported at": 30}

    pasted = yaml.safe_load(terminal.partition("unused columns: ")[2].partition(". No model")[0])
    quiet = corpora.of(rows, source={"ignore_columns": pasted})
    assert (quiet.warnings, quiet.kept) == ("", built.kept)


ROW = {
    "id": 7,
    "case": {"notes": ["N"], "site": {"name": "S", "code": 3}},
    "drugs": [{"name": "A", "mg": 5}],
    "steps": ["one", "two"],
    "packed": '{"t": 3, "n": 0}',
    "Plan": "P",
    "plan": "another",
}
SOURCE = {"prompt": "{case.notes} {drugs.name} {steps.0} {packed.t}", "response": "{Plan}", "group_by": "ID"}


def test_what_a_template_does_not_reach_is_named_by_its_path(corpora):
    assert list(unused(corpora.of([ROW], source=SOURCE))) == [
        *("case.site", "drugs.mg", "packed.n", "plan", "steps.1")
    ]
    listed = {"ignore_columns": ["Case", "drugs.mg", "packed", "plan", "steps[1]"]}
    assert unused(corpora.of([ROW], source=SOURCE | listed)) == {}


def test_what_a_turn_has_besides_is_named_by_its_path(corpora):
    call = {"index": 0, "type": "function", "function": {"name": "f", "arguments": "{}", "why": "W"}}
    turns = [
        {"role": "user", "name": "Jo", "content": [{"type": "text", "text": "Q", "lang": "en"}]},
        {"role": "assistant", "tool_calls": [call], "refusal": None},
    ]
    assert list(unused(corpora.of([{"messages": turns}]))) == [
        *("messages.content.lang", "messages.name"),
        *("messages.tool_calls.function.why", "messages.tool_calls.index"),
    ]


def test_a_columns_name_brings_no_identifier_or_escape_code_along(corpora):
    warnings = corpora.of([qa("Q", "A", **{"MRN 4821377": 1, "\x1b[2J": 1})]).warnings
    assert ("4821377" in warnings, "\x1b" in warnings, "MRN" in warnings) == (False, False, True)


def random_row(generator, word):
    """Each text in it is a word that nothing else has."""

    def extras(names):
        values = (word, word, lambda: [word(), word()], lambda: {"text": word(), "of": {"deep": word()}})
        return {name: generator.choice(values)() for name in generator.sample(names, generator.randint(0, 3))}

    def turn(role):
        part = {"type": "text", "text": word()} | extras(["value", "lang", "content"])
        content = generator.choice([word(), [part]])
        return {"role": role, "content": content} | extras(["name", "value", "reasoning", "id", "thinking"])

    def chat():
        return [turn(role) for role in ("user", "assistant") * generator.randint(1, 2)]

    shapes = [
        lambda: {"messages": chat()},
        lambda: {"instruction": word(), "input": word(), "output": word(), "history": [[word(), word()]]},
        lambda: {"question": word(), "answer": word()},
        lambda: {"question": word(), "choices": [word(), word()], "answer": word()},
        lambda: {"question": word(), "option_a": word(), "option_b": word(), "answer": word()},
        lambda: {"prompt": [turn("user")], "completion": [turn("assistant")]},
        lambda: {"prompt": word(), "chosen": word(), "rejected": word()},
        lambda: {"messages": [turn("user")], "chosen": turn("assistant"), "rejected": turn("assistant")},
        lambda: {"chosen": chat(), "rejected": chat()},
        lambda: {"text": word()},
        lambda: {"text": word(), "label": word()},
    ]
    names = "id context passage article options system system_prompt reasoning complex_cot text label summary"
    names += " prompt question Answer response output input history rejected_response target query"
    return extras(names.split()) | generator.choice(shapes)()


def words(value, path=""):
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in words(item, f"{path}{key}.")]
    if isinstance(value, list):
        return [found for item in value for found in words(item, path)]
    return [(path, value)] if value.startswith("word") else []


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"system": "{id}"},
        {"prompt": "{question} {context.text}", "response": "{answer}"},
        {"text": "{text}"},
    ],
    ids=str,
)
def test_every_field_reaches_the_corpus_or_is_named_as_unused_or_its_row_is_rejected(corpora, source):
    generator, numbers = random.Random(13), count()
    rows = [random_row(generator, lambda: f"word{next(numbers)}.") for _ in range(1500)]
    built = corpora.of(rows, source=source)
    kept = dict(zip(sorted(built.sides), built.kept, strict=True))
    assert sorted([*kept, *dict(built.rejections)]) == list(range(1, len(rows) + 1))
    assert len(kept) > 300

    # A name stands for as many rows as it is counted in, so one row cannot excuse another.
    left_out = {}
    for line, record in kept.items():
        for path, word in words(rows[line - 1]):
            if word not in json.dumps(record):
                left_out.setdefault(path, set()).add(line)
    assert left_out
    for path, lines in left_out.items():
        assert len(lines) <= sum(n for name, n in unused(built).items() if path.startswith(f"{name}.")), path
    assert all(name in built.warnings for name in unused(built))


@pytest.mark.parametrize(("copies", "warned"), [(5, False), (6, True)])
def test_losing_over_a_fifth_of_a_source_is_a_warning_with_an_example(corpora, copies, warned):
    rows = distinct_rows(20)
    warnings = corpora.of(rows + rows[:copies], eval_fraction=0).warnings
    expected = (
        "rows: 6 of its 26 rows are left out (duplicate: 6), such as rows.jsonl, line 21: duplicate of "
    )
    assert warnings == f"{expected}rows.jsonl, line 1." * warned


def test_what_the_config_filters_out_is_no_warning(corpora):
    rows = distinct_rows(20) + [qa(prose(n, 2), "A") for n in range(20)]
    assert corpora.of(rows, source={"min_chars": 50, "max_rows": 5}, eval_fraction=0).warnings == ""


def test_a_warning_about_many_files_is_given_three_times_and_a_benchmarks_is_shown(corpora):
    files = {f"many/{n}.csv": f"Export\nquestion,answer\n{prose(n, 9)},A\n" for n in range(5)}
    files["exam.csv"] = f"Export\nquestion,answer\n{prose(9, 9)},A\n"
    benchmarks = {"exam": {"path": "exam.csv"}}
    built = corpora.build(files, {"rows": {"path": "many"}}, benchmarks=benchmarks, eval_fraction=0)
    _, _, last, of_benchmark = built.summary["warnings"]
    assert ("2 more like this" in last, of_benchmark.startswith("exam: exam.csv: ")) == (True, True)
