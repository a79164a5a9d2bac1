"""JSON fields, the user's own metrics, and what counts as right."""

import pytest

from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.evaluation.marking import mark
from tiertune.evaluation.metrics import compare
from tiertune.evaluation.outcomes import Outcome, Pair

REFERENCE = '{"stage": "IIA", "tumour": {"mm": 20}, "marker": null}'
FIELDS = ["stage", "tumour.mm", "marker"]


def marked(*answered, **settings):
    pairs = [
        Pair(
            f"row{at}", "cases", str(at), Outcome(1, 1, 0, ""), Outcome(1, 1, 0, answer), reference=reference
        )
        for at, (answer, reference) in enumerate(answered)
    ]
    return mark(pairs, Evaluation(**settings), "chat")


@pytest.mark.parametrize(
    ("answer", "wrong"),
    [
        ('{"marker":null,"tumour":{"mm":2.0e1,"side":"left"},"stage":" IIA"}', []),
        (f"```json\n{REFERENCE}\n```", []),
        (f"Not ```this```, but:\n```\n{REFERENCE}\n```\nAnything else?", []),
        (REFERENCE.replace("20", '"20"'), ["tumour.mm"]),
        (REFERENCE.replace("20", "20.0000000000000000001"), ["tumour.mm"]),
        (REFERENCE.replace('{"mm": 20}', "20"), ["tumour.mm"]),
        (REFERENCE.replace("IIA", "iia"), ["stage"]),
        (REFERENCE.replace("null", '"null"'), ["marker"]),
        (REFERENCE.replace("null", "false"), ["marker"]),
        (REFERENCE.replace(', "marker": null', ""), ["marker"]),
        ("{}", FIELDS),
    ],
)
def test_a_field_is_right_if_a_program_would_read_the_same_value(answer, wrong):
    [pair] = marked((answer, REFERENCE), json_fields=FIELDS)
    expected = {f"field.{name}": name not in wrong for name in FIELDS}
    assert pair.tuned.scores == expected | {"valid_json": 1, "all_fields": not wrong}
    assert pair.tuned.right is (not wrong)


@pytest.mark.parametrize(
    "answer",
    [
        *("", REFERENCE[:-1], f"It is {REFERENCE}", f"[{REFERENCE}]", REFERENCE.replace('"', "'")),
        *(REFERENCE.replace("20", "NaN"), '{"stage": "IV", ' + REFERENCE[1:]),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_an_answer_that_is_no_json_object_has_every_field_wrong(answer):
    [pair] = marked((answer, REFERENCE), json_fields=FIELDS)
    assert list(pair.tuned.scores.values()) == [0] * 5


def test_true_is_not_one_and_an_invented_field_is_wrong():
    answers = [
        ('{"a": true}', '{"a": 1}'),
        ('{"a": 1}', "{}"),
        ("{}", "{}"),
        ('{"a": [2, 1]}', '{"a": [1, 2]}'),
    ]
    assert [pair.tuned.right for pair in marked(*answers, json_fields=["a"])] == [False, False, True, False]


def test_a_misspelt_field_and_a_reference_that_is_no_json_earn_nothing():
    pairs = marked((REFERENCE, REFERENCE), ("Unknown", "Unknown"), json_fields=["stage", "stgae"])
    found = compare(pairs, seed=0)
    assert not {"field.stgae", "all_fields"} & found.keys()
    assert (found["field.stage"].rows, [pair.tuned.right for pair in pairs]) == (1, [None, None])


@pytest.mark.parametrize(
    ("settings", "right"),
    [({}, [False, False, True, None]), ({"label": {"pattern": "Stage (I+)"}}, [True, False, None, None])],
)
def test_right_is_by_the_label_where_there_is_one(settings, right):
    answers = [("So: Stage I", "Stage I"), ("Stage II", "Stage I"), ("None", "None"), (None, "Stage I")]
    assert [pair.tuned.right for pair in marked(*answers, **settings)] == right


def with_metric(tmp_path, source):
    (tmp_path / "checks.py").write_text(source)
    return marked(("Jo Smith: 5", "7"), ("10", "10"), metrics={"dose": f"{tmp_path}/checks.py:dose"})


def test_an_own_metric_is_the_mean_of_its_function(tmp_path):
    pairs = with_metric(tmp_path, "LOST = 3\ndef dose(answer, reference): return len(answer) - LOST")
    found = compare(pairs, seed=0)["dose"]
    assert (found.base, found.tuned, found.of_tuned) == (-3, 3.5, None)
    assert [path.name for path in tmp_path.iterdir()] == ["checks.py"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def dose(a, r):\n    return float(a or 0)", "checks.py, line 2, raised ValueError on row row0"),
        ("def dose(a, r): raise SystemExit(a or None)", "raised SystemExit on row row0"),
        ("def dose(answer): return 1", "must take an answer and a reference"),
        ("def dose(a, r): return a or 0", "returned str for row row0"),
        ("def dose(a, r): pass", "returned NoneType"),
        ("def dose(a, r): return float('nan')", "returned nan"),
        ("def other(a, r): return 1", "has no function 'dose'"),
        ("\nimport absent", "line 2, raised ModuleNotFoundError: No module named 'absent'"),
        ("def dose(:", "raised SyntaxError"),
    ],
)
def test_a_fault_in_an_own_metric_is_named_without_quoting_the_row(tmp_path, source, complaint):
    with pytest.raises(UserError, match=complaint) as raised:
        with_metric(tmp_path, source)
    assert "Smith" not in str(raised.value)
