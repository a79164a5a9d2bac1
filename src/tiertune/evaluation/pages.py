"""The HTML reports: one file each, with no script and no request. Every value is escaped."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiertune.evaluation.charts import Chart, chart
from tiertune.evaluation.gates import describe_gate
from tiertune.evaluation.metrics import MAIN_METRICS
from tiertune.evaluation.outcomes import Pair
from tiertune.files import Json, read_json, read_jsonl
from tiertune.pages import render
from tiertune.records import label_text

TITLES = {
    "preference_accuracy": "Preference accuracy",
    "preference_margin": "Preference margin",
    "ranking_accuracy": "Chosen is likelier",
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "micro_f1": "Micro-F1",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "answer_length": "Words in an answer",
    "loss": "Loss",
    "perplexity": "Perplexity",
    "token_accuracy": "Token accuracy",
    "exact_match": "Exact match",
    "rouge_l": "ROUGE-L",
    "chrf": "chrF",
    "length_difference": "Length difference",
    "stop_rate": "Stops by itself",
    "loop_rate": "Loops",
    "general_loss": "Loss on general text",
}
_SHOULD_FALL = {"loss": 3, "general_loss": 3, "perplexity": 2, "length_difference": 1, "mae": 3, "rmse": 3}
_DECIMALS = _SHOULD_FALL | {"preference_margin": 3, "r2": 3, "answer_length": 1}
"""The metrics that are not shown as percentages."""
_TONES = {
    **dict.fromkeys(("better", "passed"), "good"),
    **dict.fromkeys(("worse", "failed", "memorised"), "bad"),
    "too few rows to tell": "unsure",
}
_EXAMPLES = 3


@dataclass(frozen=True)
class Background:
    """Where the page finds how the model came about: the builds, and every stage's statement by label."""

    corpus: Path
    encoded: Path
    trained: Path
    statements: Mapping[str, Path]


def tier_page(report: Json, pairs: Sequence[Pair], background: Background) -> str:
    statements = {label: read_json(path) for label, path in background.statements.items()}
    improved, worsened = _extremes(pairs)
    return _render(
        "tier.html.jinja",
        f"{report['tier']}/eval",
        [report["tier"]],
        report=report,
        curves=list(_curves(background.trained)),
        improved=improved,
        worsened=worsened,
        corpus=read_json(background.corpus / "summary.json"),
        tokens=read_json(background.encoded / "statistics.json"),
        trained_rows=len((background.trained / "trained_ids.txt").read_bytes().split()),
        files=list(_files(statements)),
        builds={
            label: _definition(statement)["externalParameters"]["key"]
            for label, statement in statements.items()
        },
    )


def tiers_page(project: str, reports: Mapping[str, Json], comparison: Json) -> str:
    return _render(
        "tiers.html.jinja", "", list(reports), project=project, reports=reports, comparison=comparison
    )


def headline(report: Json) -> str:
    """The verdict on the main metric. It never says "better" alone while another metric is worse."""
    main, verdict = report["verdict_metric"], report["verdict"]
    if main is None:
        return "Not evaluated: there were no held-out rows"
    said = {
        "better": "Better than its base model",
        "worse": "Worse than its base model",
        "no difference": "No difference from its base model",
        "too few rows to tell": "Too few rows to tell",
    }
    parts = [f"{said[verdict]} on {main}"]
    if verdict != "better" and report["differences"]["loss"]["verdict"] == "better":
        parts.append("better on loss")
    worse = [name for name, found in report["differences"].items() if found["verdict"] == "worse"]
    if worse and verdict != "worse":
        parts.append(f"worse on {worse[0] if len(worse) == 1 else f'{len(worse)} other metrics'}")
    if report["memorisation"] and report["memorisation"]["verdict"] == "memorised":
        parts.append("and it recites training rows")
    return ", ".join(parts)


def summary_lines(report: Json) -> Iterator[str]:
    """The report in brief, for a terminal."""
    yield f"{report['tier']}: {headline(report)}."
    for metric in (*MAIN_METRICS, "answer_length"):
        if metric in report["differences"]:
            before, after = (figure(report[side][metric], metric) for side in ("base", "tuned"))
            verdict = report["differences"][metric]["verdict"]
            yield f"{TITLES[metric]}: {before} base, {after} tuned ({verdict})"
    yield from report["notes"]
    yield from (f"A gate failed: {describe_gate(gate)}." for gate in report["gates"] if not gate["passed"])


def figure(value: float | None, metric: str, *, change: bool = False) -> str:
    """A metric's value, or with `change` a difference in it, as readers see it."""
    if value is None:
        return "n/a"
    sign = "+" if change and value else ""
    if metric not in _DECIMALS:
        text = f"{100 * value:{sign}.1f}{'' if change else '%'}"
    else:
        text = f"{value:{sign}.2e}" if abs(value) >= 1e6 else f"{value:{sign},.{_DECIMALS[metric]}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def _whisker(difference: Json, metric: str) -> list[float] | None:
    """The interval's ends and the estimate, from 4 to 96. Zero is at 50, and better is to the right."""
    if difference["low"] is None:
        return None
    values = [difference[key] for key in ("low", "value", "high")]
    scale = (-46 if metric in (*_SHOULD_FALL, "loop_rate") else 46) / (max(map(abs, values)) or 1)
    return [round(50 + value * scale, 1) for value in values]


def _render(template: str, folder: str, tiers: Sequence[str], **values: object) -> str:
    filters: dict[str, Callable[..., object]] = {
        "figure": figure,
        "whisker": _whisker,
        "headline": headline,
        "gate": describe_gate,
        "metric": lambda name: TITLES.get(name, name),
        "tone": lambda verdict: _TONES.get(verdict, "neutral"),
        "label": label_text,
    }
    values["main_metrics"] = [*MAIN_METRICS]
    return render("tiertune.evaluation", template, values, folder=folder, tiers=tiers, filters=filters)


def _extremes(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The rows that changed most, by label, then margin or loss. Those with answers to read come first."""

    def gain(pair: Pair) -> tuple[int, float]:
        right = [pair.label is not None and side.label == pair.label for side in (pair.base, pair.tuned)]
        return right[1] - right[0], pair.tuned.margin or pair.base.loss - pair.tuned.loss

    def answered_first(rows: Sequence[Pair]) -> list[Pair]:
        return sorted(rows, key=lambda pair: pair.tuned.answer is None)[:_EXAMPLES]

    ranked = sorted(pairs, key=gain)
    improved = [pair for pair in reversed(ranked) if gain(pair) > (0, 0)]
    return answered_first(improved), answered_first([pair for pair in ranked if gain(pair) < (0, 0)])


def _curves(trained: Path) -> Iterator[Chart]:
    metrics = list(read_jsonl(trained / "metrics.jsonl"))
    loss, held_out, rate = (
        [(row["step"], row[key]) for row in metrics if row.get(key) is not None]
        for key in ("loss", "eval_loss", "learning_rate")
    )
    timings = read_jsonl(trained / "timings.jsonl")
    speed = [(row["step"], row["tokens"] / row["seconds"]) for row in timings if row["seconds"]]
    for title, line, dots in (
        ("Loss", loss, held_out),
        ("Learning rate", rate, []),
        ("Tokens a second", speed, []),
    ):
        if line:
            yield chart(title, line, dots)


def _definition(statement: Json) -> Json:
    return dict(statement["predicate"]["buildDefinition"])


def _files(statements: Mapping[str, Json]) -> Iterator[tuple[str, str, str]]:
    """What each key file is, its name and its digest, from the raw data to the trained weights."""
    for label, statement in statements.items():
        stage, _, name = label.partition(".")
        read, written = _definition(statement)["resolvedDependencies"], statement["subject"]
        if stage == "ingest":
            yield from ((f"Source {name}", Path(file["uri"]).name, file["digest"]["sha256"]) for file in read)
        shown: dict[str, list[tuple[str, list[Json], tuple[str, ...]]]] = {
            "curate": [("Corpus", written, ("train.jsonl", "eval.jsonl"))],
            "train": [
                ("Base model", read, (".safetensors", "model.bin")),
                ("Tuned model", written, (".safetensors",)),
            ],
        }
        for kind, files, endings in shown.get(stage, ()):
            for file in files:
                if file["name"].endswith(endings):
                    yield kind, Path(file["name"]).name, file["digest"]["sha256"]
