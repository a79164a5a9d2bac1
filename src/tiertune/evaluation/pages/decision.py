"""What a report comes to, in plain words: the top of its page, and its summary in a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tiertune.evaluation.metrics import MAIN_METRICS
from tiertune.evaluation.pages.criteria import Criterion
from tiertune.evaluation.pages.parts import is_judged, main_metric, parts, weakest
from tiertune.evaluation.pages.terms import term
from tiertune.files import Json
from tiertune.pages import counted

_NO_CRITERIA = "No release criteria are set, so this report approves nothing."
_COMPARED = {
    "better": "Better than its base model",
    "worse": "Worse than its base model",
    "no difference": "No difference from its base model",
    "no clear difference": "No clear difference from its base model",
    "too few rows to tell": "Too few rows to tell it from its base model",
}


@dataclass(frozen=True)
class Decision:
    """`lead` and `rest` make the headline, and `details` follow it."""

    tone: str
    lead: str
    rest: str
    details: Sequence[str] = ()


def decide(report: Json) -> Decision:
    """A failed gate leads, and so does a source that a passed gate hides."""
    criteria = list(map(Criterion, report["gates"]))
    score, comparison = _score(report), f"{headline(report)}."
    figures = [score, comparison] if score else [comparison]
    failed = [criterion.sentence for criterion in criteria if not criterion.passed]
    hidden = [failure for criterion in criteria for failure in criterion.hidden_failures(report)]
    but = f"but {_listed([one.gate['source'] for one in hidden], 'or')} alone would fail." if hidden else ""
    if failed:
        passed = "Another criterion is" if len(criteria) - len(failed) == 1 else "The other criteria are"
        also = [f"{passed} met, {but}"] if hidden else []
        return Decision("bad", "Do not release.", failed[0], [*failed[1:], *also, *figures])
    if not criteria:
        return Decision("neutral", figures[0], _NO_CRITERIA, figures[1:])
    met = (
        "The release criterion is met"
        if len(criteria) == 1
        else f"All {len(criteria)} release criteria are met"
    )
    if hidden:
        first, *others = (failure.sentence for failure in hidden)
        return Decision("unsure", f"{met}, {but}", first, [*others, *figures])
    return Decision("good", f"{met}.", figures[0], figures[1:])


def decide_on_all(reports: Mapping[str, Json]) -> Decision:
    tones = {name: decide(report).tone for name, report in reports.items()}
    failed, doubtful = ([name for name in tones if tones[name] == tone] for tone in ("bad", "unsure"))
    met = f"{len(reports) - len(failed)} of {counted(len(reports), 'tier')} met the release criteria."
    if failed:
        return Decision("bad", f"Do not release {_listed(failed, 'or')}.", met)
    if doubtful:
        return Decision("unsure", met, f"For {_listed(doubtful, 'and')}, a source alone would fail.")
    verdicts = [_reading(report) for report in reports.values()]
    better = f"Better than the base model: {verdicts.count('better')} of {counted(len(reports), 'tier')}."
    return (
        Decision("good", met, better)
        if "good" in tones.values()
        else Decision("neutral", better, _NO_CRITERIA)
    )


def headline(report: Json) -> str:
    """The tuned model against its base. It never says "better" alone while another metric is worse."""
    reading, differences = _reading(report), report["differences"]
    if reading is None:
        return (
            "Only test rows were scored"
            if main_metric(report)
            else "Not evaluated: there were no held-out rows"
        )
    said = [f"{_COMPARED[reading]} on {term(str(main_metric(report))).name}"]
    if reading != "better" and differences.get("loss", {}).get("verdict") == "better":
        said.append("better on loss")
    worse = [term(name).name for name, found in differences.items() if found["verdict"] == "worse"]
    if worse and reading != "worse":
        said.append(f"worse on {worse[0] if len(worse) == 1 else f'{len(worse)} other metrics'}")
    if tests := [name for name, test in report["tests"].items() if _reading(report, test) == "worse"]:
        said.append(f"worse on the test set {_listed(tests, 'and')}")
    if report["memorisation"] and report["memorisation"]["verdict"] == "memorised":
        said.append("and it recites training rows")
    return ", ".join(said)


def summary_lines(report: Json) -> Iterator[str]:
    """The report in brief, for a terminal."""
    decision = decide(report)
    yield f"{report['tier']}: {decision.lead} {decision.rest}"
    yield from decision.details
    gated = (gate["metric"] for gate in report["gates"])
    names = dict.fromkeys((main_metric(report), *gated, *MAIN_METRICS, "answer_length"))
    for part in parts(report):
        for rival, table in (("base", part.table), ("production", part.table.get("production"))):
            for name in names:
                if table and name and (difference := table["differences"].get(name)):
                    metric, where = term(name), f" on {part.source}" if part.source else ""
                    before, after = (metric.figure(table[side][name]) for side in (rival, "tuned"))
                    yield f"{metric.title}{where}: {before} {rival}, {after} tuned ({difference['reading']})"
    yield from caveats(report)


def caveats(report: Json) -> list[str]:
    """The notes, but for those on gates, which the decision gives in a reader's words and units."""
    on_gates = {warning for gate in report["gates"] for warning in gate["warnings"]}
    return [note for note in report["notes"] if note not in on_gates]


def _reading(report: Json, table: Json | None = None) -> str | None:
    difference = (table or report)["differences"].get(main_metric(report))
    return str(difference["reading"]) if difference else None


def _score(report: Json) -> str | None:
    """How many are right, among the held-out rows and in the weakest test set."""
    if not is_judged(report):
        return None
    tests = [part for part in parts(report) if part.source and part.table["correct"]]
    held_out = report["correct"] and "{tuned:,} of {rows:,} right".format(**report["correct"])
    if not (test := weakest(tests, str(main_metric(report)))):
        return f"{held_out}."
    which = f"the test set {test.source}" if len(tests) == 1 else f"{test.source}, the weakest test set"
    tested = "{tuned:,} of {rows:,}".format(**test.table["correct"])
    return (
        f"{held_out} in the held-out rows, and {tested} in {which}."
        if held_out
        else f"{tested} right in {which}."
    )


def _listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
