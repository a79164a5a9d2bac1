"""Several tiers' training curves in one chart, for the page of all tiers and for a run that is going on."""

from collections.abc import Mapping, Sequence

from tiertune.evaluation.charts import Overlay, overlay
from tiertune.files import Json
from tiertune.pages import render

Metrics = Mapping[str, Sequence[Json]]
"""The rows of each tier's `metrics.jsonl`."""

_TITLES = {"loss": "Training loss", "eval_loss": "Held-out loss", "learning_rate": "Learning rate"}


def overlays(metrics: Metrics) -> list[Overlay]:
    """By epoch, since tiers with other batch sizes take other numbers of steps."""
    charts = (
        overlay(
            title,
            {
                tier: [(row["epoch"], row[key]) for row in rows if row.get(key) is not None]
                for tier, rows in metrics.items()
            },
        )
        for key, title in _TITLES.items()
    )
    return [chart for chart in charts if any(chart.lines.values())]


def curves_page(project: str, metrics: Metrics, states: Mapping[str, str], reload_seconds: int | None) -> str:
    values = {"project": project, "charts": overlays(metrics), "states": states, "reload": reload_seconds}
    return render("tiertune.evaluation", "curves.html.jinja", values, folder="curves")
