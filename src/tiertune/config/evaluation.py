"""The `evaluation` section: how each tier is compared with its base model."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from tiertune.config.descent import expanded
from tiertune.config.section import Name, Section
from tiertune.config.tokens import Tokens

FRACTIONS = (
    *("token_accuracy", "accuracy", "macro_f1", "exact_match", "rouge_l", "chrf"),
    *("stop_rate", "loop_rate", "memorisation", "micro_f1", "preference_accuracy", "ranking_accuracy"),
)
METRICS = (
    *("loss", "perplexity", "length_difference", "general_loss"),
    *("preference_margin", "answer_length", "mae", "rmse", "r2", *FRACTIONS),
)
VALID_JSON, ALL_FIELDS, FIELD = "valid_json", "all_fields", "field."
"""The metrics of `json_fields`. The last starts the name of each field's own."""
_OF_TEXT = (
    *("exact_match", "rouge_l", "chrf", "length_difference", "answer_length", "stop_rate", "loop_rate"),
    *("preference_accuracy", "preference_margin", "ranking_accuracy"),
)
_OF_ANSWERS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("accuracy", "macro_f1", "micro_f1"),
    "regression": ("mae", "rmse", "r2"),
}
_SWITCHES = {"general_loss": "forgetting", "memorisation": "memorisation"}


class Label(Section):
    pattern: str = Field(
        description="A regular expression whose one group is the label. Its last match counts, in any case."
    )
    choices: list[str] | None = Field(
        None,
        min_length=2,
        description="The model's label is the likeliest of these. Null reads it from the generated answer.",
    )
    prefix: str = Field("", description="With `choices`, the text that an answer has before its label.")

    @field_validator("pattern")
    @classmethod
    def _refuse_unusable_pattern(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}.") from None
        if groups != 1:
            raise ValueError(r"it needs exactly one group, around the label, as in 'Stage: (\w+)'.")
        return pattern

    @field_validator("choices", mode="before")
    @classmethod
    def _refuse_unquoted_choices(cls, choices: object) -> object:
        if isinstance(choices, list) and not all(isinstance(choice, str) for choice in choices):
            raise ValueError(
                "YAML reads a bare yes, no or 1 as something other than text. Quote each choice."
            )
        return choices

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.prefix and not self.choices:
            raise ValueError("`prefix` is used only with `choices`.")
        distinct = {choice.strip().casefold() for choice in self.choices or ()} - {""}
        if len(distinct) != len(self.choices or ()):
            raise ValueError("`choices` must not be blank, and must differ in more than case.")
        return self


class Bound(Section):
    metric: str = Field(description="A metric of report.json, or the name of a benchmark.")
    of: Literal["tuned", "difference", "production"] = Field(
        "tuned", description="The tuned model's value, or that minus the base or the production model's."
    )
    source: Name | None = Field(None, description="Judge this source alone. Null is all the eval rows.")
    each: str | None = Field(None, description="A column of `subgroups`. Each of its values must pass.")
    bound: Literal["estimate", "interval"] = Field(
        "estimate", description="What must lie within the limits: the figure, or its whole 95% interval."
    )
    at_least: float | None = Field(None, description="The gate fails below this.")
    at_most: float | None = Field(None, description="The gate fails above this.")

    @model_validator(mode="after")
    def _refuse_meaningless_bounds(self) -> Self:
        limits = [limit for limit in (self.at_least, self.at_most) if limit is not None]
        if not limits:
            raise ValueError("a gate needs `at_least` or `at_most`.")
        if limits != sorted(limits):
            raise ValueError("`at_least` is above `at_most`, so nothing could pass.")
        is_fraction = self.metric in (*FRACTIONS, VALID_JSON, ALL_FIELDS) or self.metric.startswith(FIELD)
        if is_fraction and max(map(abs, limits)) > 1:
            raise ValueError(f"{self.metric} runs from 0 to 1. Write 70% as 0.7.")
        if self.metric == "memorisation" and self.of == "difference":
            raise ValueError("memorisation is measured on the tuned model alone. Remove `of`.")
        return self


class Evaluation(Section):
    max_scored_rows: int | None = Field(
        None, ge=1, description="Score a seeded sample of this many held-out rows. Null is all of them."
    )
    max_generated_rows: int | None = Field(
        200, ge=0, description="Generate answers for a seeded sample of the scored rows. Null is all of them."
    )
    max_new_tokens: int = Field(256, ge=1, description="A generated answer is cut off here.")
    num_beams: int = Field(1, ge=1, description="The width of the beam search. 1 is greedy.")
    label: Label | None = Field(None, description="Makes this a label task, with accuracy and macro-F1.")
    subgroups: list[str] = Field([], description="Columns of the sources, by whose values results are split.")
    json_fields: list[Annotated[str, StringConstraints(min_length=1)]] = Field(
        [], description="Fields of a JSON answer to score one by one. `a.b` is `b` inside `a`."
    )
    metrics: dict[Name, str] = Field(
        {}, description="Your own, each as `FILE.py:FUNCTION`. It scores an answer and its reference."
    )
    production: Path | None = Field(
        None, description="The final/ folder of the model in use, to compare each tier with."
    )
    forgetting: bool = Field(False, description="Compare the loss on general text before and after training.")
    general_text: Path | None = Field(
        None,
        description="Text for `forgetting`, with blank lines between passages. Null is a built-in sample.",
    )
    memorisation: bool = Field(False, description="Test whether training rows are continued word for word.")
    benchmarks: list[str] = Field([], description="Tasks of lm-evaluation-harness, by name.")
    benchmark_folder: Path | None = Field(
        None, description="A folder with tasks of your own, and their data."
    )
    gates: list[Bound] = Field([], description="Bounds that a tier must meet before it is exported.")

    @field_validator("metrics")
    @classmethod
    def _refuse_unusable_metrics(cls, metrics: dict[str, str]) -> dict[str, str]:
        for name, place in metrics.items():
            if not re.fullmatch(r"[^\0]+\.py:[^\W\d]\w*", place):
                raise ValueError(f"write {name} as FILE.py:FUNCTION, such as checks.py:{name}.")
        return metrics

    @property
    def metric_functions(self) -> dict[str, tuple[Path, str]]:
        """The file and the function of each of the user's own metrics."""
        parts = {name: place.rpartition(":") for name, place in self.metrics.items()}
        return {name: (expanded(file), function) for name, (file, _, function) in parts.items()}

    @property
    def json_metrics(self) -> list[str]:
        fields = [FIELD + name for name in self.json_fields]
        return [ALL_FIELDS, VALID_JSON, *fields] if fields else []

    def hopeless_gates(self, name: str, tier: Tokens) -> Iterator[str]:
        """A warning for each gate whose metric is of another kind of answer than this tier gives."""
        own = [*_OF_TEXT, *self.json_metrics, *(_OF_ANSWERS["single_label"] if self.label else ())]
        if tier.task == "classification":
            own = [*_OF_ANSWERS[tier.problem_type or "single_label"]]
        others = {*_OF_TEXT, *self.json_metrics, *chain(*_OF_ANSWERS.values())} - {*own}
        for metric in dict.fromkeys(gate.metric for gate in self.gates if gate.metric in others):
            needs_label = tier.task != "classification" and metric in _OF_ANSWERS["single_label"]
            remedy = "Set `evaluation.label`" if needs_label else f"Use another, such as {own[0]}"
            yield f"{name} has no metric {metric}, so the gate on it will fail. {remedy}."

    @model_validator(mode="after")
    def _refuse_what_is_not_measured(self) -> Self:
        if self.general_text and not self.forgetting:
            raise ValueError("`general_text` is used only with `forgetting: true`.")
        if self.benchmark_folder and not self.benchmarks:
            raise ValueError("`benchmark_folder` is used only with the names of its tasks in `benchmarks`.")
        if self.label and not self.label.choices and self.max_generated_rows == 0:
            raise ValueError("without `label.choices`, labels need `max_generated_rows` above 0.")
        if self.json_fields and self.max_generated_rows == 0:
            raise ValueError("`json_fields` needs `max_generated_rows` above 0.")
        for name in self.metrics:
            if name in (*METRICS, VALID_JSON, ALL_FIELDS, *self.benchmarks):
                raise ValueError(f"there is a metric '{name}' already. Give your own another name.")
        for gate in self.gates:
            self._refuse_unmeasured_metric(gate.metric)
            self._refuse_unmeasured_part(gate)
        return self

    def _refuse_unmeasured_metric(self, metric: str) -> None:
        known = [*METRICS, *self.json_metrics, *self.metrics, *self.benchmarks]
        if metric not in known:
            nearest = get_close_matches(metric.lower(), known, n=1)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else f"The metrics are: {', '.join(known)}."
            if metric in (VALID_JSON, ALL_FIELDS) or metric.startswith(FIELD):
                hint = "List each field in `json_fields`."
            raise ValueError(f"a gate names the unknown metric '{metric}'. {hint}")
        switch = _SWITCHES.get(metric)
        if switch and not getattr(self, switch):
            raise ValueError(f"the gate on {metric} needs `{switch}: true`.")

    def _refuse_unmeasured_part(self, gate: Bound) -> None:
        if gate.metric in (*_SWITCHES, *self.benchmarks) and (
            gate.source or gate.each or gate.of == "production"
        ):
            raise ValueError(
                f"{gate.metric} is not a metric of held-out rows, so its gate can have no `source`, `each` "
                "or `of: production`."
            )
        if gate.each is not None and gate.each not in self.subgroups:
            raise ValueError(f"a gate has `each: {gate.each}`. Add that column to `subgroups`.")
        if gate.of == "production" and not self.production:
            raise ValueError("a gate has `of: production`. Name that model's final/ folder in `production`.")
