import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiertune.data.templates import Template


def rendered(template, **row):
    return Template(template).render(row.get)


def test_a_name_may_have_an_apostrophe_and_quotes_stay_text():
    row = {"doctor's note": "a", "nurses' notes": "b"}
    assert rendered("{doctor's note} {nurses' notes} {'k': 1} {k: 'v'}", **row) == "a b {'k': 1} {k: 'v'}"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('"\\{}[],\n')))
@pytest.mark.parametrize(
    "template",
    [
        '{"in": {"text": "<{cell}>"}, "bare": [{cell}], "n": "{n}"}',
        '{{"in": {{"text": "<{cell}>"}}, "bare": [{cell}], "n": "{n}"}}',
        'Stage [{n}]:\n```json\n{\n "in": {"text": "<{cell}>"},\n "bare": [{cell}]\n}\n```',
    ],
)
def test_a_json_template_gives_valid_json_whatever_the_cell_holds(template, cell):
    text = rendered(template, cell=cell, n=1).removeprefix("Stage [1]:\n```json").removesuffix("```")
    assert json.loads(text)["in"] == {"text": f"<{cell}>"}


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("2.50", "2.50"),
        ("007", '"007"'),
        ("NaN", '"NaN"'),
        ("high", '"high"'),
        ("", "null"),
        (True, "true"),
        ([], "[]"),
        (["a", "é"], '["a", "é"]'),
        ('{"t": 2}', '{"t": 2}'),
    ],
)
def test_a_field_outside_quotes_is_a_json_value(cell, written):
    assert rendered('{"k": "{k}", "v": {cell}}', k="x", cell=cell) == f'{{"k": "x", "v": {written}}}'


def test_quotes_and_brackets_in_prose_escape_nothing():
    assert rendered('He said "{a}" [{a}]', a='5" \\') == 'He said "5" \\" [5" \\]'
