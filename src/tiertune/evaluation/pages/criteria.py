"""The gates in a reader's words and units. The pages call them release criteria."""

from collections.abc import Iterator
from dataclasses import dataclass

from tiertune.config.evaluation import Bound
from tiertune.evaluation.gates import judge
from tiertune.evaluation.pages.terms import term
from tiertune.files import Json

_SUBJECTS = {
    "tuned": "{title}",
    "difference": "The change in {name} from the base model",
    "production": "The change in {name} from the production model",
}


@dataclass(frozen=True)
class Criterion:
    """A gate of `report.json`."""

    gate: Json

    @property
    def passed(self) -> bool:
        return bool(self.gate["passed"])

    @property
    def subject(self) -> str:
        each = self.gate["each"]
        return self._measure + (f", for each {each}" if each else "")

    @property
    def required(self) -> str:
        metric, change = term(self.gate["metric"]), self._is_change
        limits = (f"{words} {metric.limit(value, change=change)}" for words, value in self._limits.items())
        return " and ".join(limits) + metric.change_unit * change

    @property
    def found(self) -> str:
        gate, metric, change = self.gate, term(self.gate["metric"]), self._is_change
        if gate["reason"]:
            return f"not measured: {gate['reason']}"
        limits, unit = list(self._limits.values()), metric.change_unit * change
        if gate["bound"] == "interval":
            return metric.span(gate["low"], gate["high"], change=change, limits=limits) + unit
        return metric.figure(gate["value"], change=change, limits=limits) + unit

    @property
    def sentence(self) -> str:
        gate = self.gate
        subject = self._measure + ("" if gate["subgroup"] is None else f" for {self.subgroup}")
        if gate["reason"]:
            return f"{subject} could not be measured: {gate['reason']}."
        if gate["bound"] == "interval":
            return f"{subject} may be anything from {self.found}, and must be {self.required}."
        return f"{subject} is {self.found}, and must be {self.required}."

    @property
    def subgroup(self) -> str:
        return f"{self.gate['each']} “{self.gate['subgroup']}”"

    def subgroups(self) -> list["Criterion"]:
        """Those that fail come first."""
        parts = self.gate["subgroups"].items()
        criteria = (Criterion(self.gate | found | {"subgroup": value}) for value, found in parts)
        return sorted(criteria, key=lambda criterion: criterion.passed)

    def hidden_failures(self, report: Json) -> Iterator["Criterion"]:
        """The same gate on each source that would fail it alone."""
        bound = {key: self.gate[key] for key in Bound.model_fields}
        alone = [Bound(**bound | {"source": source}) for source in self.gate["would_fail"]]
        return map(Criterion, judge(alone, report))

    @property
    def _is_change(self) -> bool:
        return bool(self.gate["of"] != "tuned")

    @property
    def _measure(self) -> str:
        metric, source = term(self.gate["metric"]), self.gate["source"]
        measure = _SUBJECTS[self.gate["of"]].format(title=metric.title, name=metric.name)
        return f"{measure} on {source}" if source else measure

    @property
    def _limits(self) -> dict[str, float]:
        limits = {"at least": self.gate["at_least"], "at most": self.gate["at_most"]}
        return {words: value for words, value in limits.items() if value is not None}
