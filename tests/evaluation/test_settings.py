import pytest
from pydantic import ValidationError

from tiertune.config.evaluation import METRICS, Evaluation
from tiertune.evaluation.pages import TITLES


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"label": {"pattern": "Stage: ("}}, "not a regular expression"),
        ({"label": {"pattern": "Stage: I+"}}, "exactly one group"),
        ({"label": {"pattern": "(.)", "choices": [True, False]}}, "Quote each choice"),
        ({"label": {"pattern": "(.)", "choices": ["a", "A"]}}, "more than case"),
        ({"label": {"pattern": "(.)", "prefix": "Answer: "}}, "only with `choices`"),
        ({"label": {"pattern": "(.)"}, "max_generated_rows": 0}, "above 0"),
        ({"gates": [{"metric": "acuracy", "at_least": 0.5}]}, "Did you mean 'accuracy'"),
        ({"gates": [{"metric": "accuracy", "at_least": 70}]}, "Write 70% as 0.7"),
        ({"gates": [{"metric": "loss"}]}, "needs `at_least` or `at_most`"),
        ({"gates": [{"metric": "loss", "at_least": 2, "at_most": 1}]}, "nothing could pass"),
        ({"gates": [{"metric": "general_loss", "at_most": 3}]}, "needs `forgetting: true`"),
        ({"gates": [{"metric": "field.stage", "at_least": 1}]}, "List each field in `json_fields`"),
        ({"json_fields": ["a"], "gates": [{"metric": "field.a", "at_least": 90}]}, "Write 70% as 0.7"),
        ({"json_fields": ["a"], "max_generated_rows": 0}, "above 0"),
        ({"gates": [{"metric": "loss", "each": "sex", "at_most": 1}]}, "Add that column to `subgroups`"),
        ({"gates": [{"metric": "loss", "of": "production", "at_most": 1}]}, "Name that model's final/"),
        (
            {"forgetting": True, "gates": [{"metric": "general_loss", "source": "a", "at_most": 1}]},
            "not a metric of held-out rows",
        ),
        ({"metrics": {"dose": "checks.dose"}}, "FILE.py:FUNCTION"),
        ({"metrics": {"accuracy": "checks.py:dose"}}, "another name"),
        ({"general_text": "news.txt"}, "only with `forgetting: true`"),
    ],
)
def test_a_setting_that_could_not_work_is_refused_before_training(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Evaluation.model_validate(settings)


def test_every_metric_on_the_page_can_be_gated():
    assert set(TITLES) - {"valid_json", "all_fields"} == set(METRICS)
