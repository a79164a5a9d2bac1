"""The HTML reports of a tier and of all tiers."""

from collections.abc import Callable, Mapping, Sequence

from tiertune.evaluation.charts import Chart, chart
from tiertune.evaluation.outcomes import Pair
from tiertune.evaluation.pages.background import Background, spelt
from tiertune.evaluation.pages.classes import by_class, matrix
from tiertune.evaluation.pages.criteria import Criterion
from tiertune.evaluation.pages.decision import caveats, decide, decide_on_all, headline, summary_lines
from tiertune.evaluation.pages.overlays import Metrics, overlays
from tiertune.evaluation.pages.parts import is_judged, main_metric, own_metrics, parts, weakest_first
from tiertune.evaluation.pages.rows import Choice, Rows
from tiertune.evaluation.pages.standings import standing
from tiertune.evaluation.pages.terms import TITLES, term
from tiertune.evaluation.pages.thumbnails import Thumbnails
from tiertune.evaluation.pages.weak_spots import weak_spots
from tiertune.files import Json
from tiertune.pages import render
from tiertune.records import IMAGES, label_text

__all__ = ["TITLES", "Background", "headline", "standing", "summary_lines", "tier_page", "tiers_page"]

_MOST_TIERS_IN_FULL = 3
"""With more, the page of all tiers folds their tables away, and only its ranking links to them."""
_TONES = {
    **dict.fromkeys(("better", "right", "matches"), "good"),
    **dict.fromkeys(("worse", "wrong", "memorised"), "bad"),
}


def tier_page(report: Json, pairs: Sequence[Pair], background: Background) -> str:
    tier, main, judged = report["tier"], main_metric(report), is_judged(report)
    rows = Rows(pairs, judged=judged)
    values = {
        "report": report,
        "pairs": pairs,
        "background": background,
        "decision": decide(report),
        "main": main,
        "own_metrics": own_metrics(pairs),
        "judged": judged,
        "parts": parts(report),
        "weak_spots": weak_spots(report, pairs, main) if main else [],
        "criteria": list(map(Criterion, report["gates"])),
        "rows": rows,
        "thumbnails": Thumbnails(rows.shown, background.corpus / IMAGES),
    }
    return render(
        "tiertune.evaluation",
        "tier.html.jinja",
        values,
        folder=f"{tier}/eval",
        tiers=[tier],
        filters=_FILTERS,
        script="rows.js" if pairs else None,
    )


def tiers_page(
    project: str,
    reports: Mapping[str, Json],
    comparison: Json,
    *,
    settings: Mapping[str, Json] | None = None,
    metrics: Metrics | None = None,
    cascade: bool = False,
) -> str:
    """`settings` has each tier's value, by setting."""
    is_long = len(reports) > _MOST_TIERS_IN_FULL
    values = {
        "folded": is_long,
        "project": project,
        "reports": reports,
        "comparison": comparison,
        "settings": settings or {},
        "charts": overlays(metrics or {}),
        "cascade": cascade,
        "decision": decide_on_all(reports),
    }
    tabs = [] if is_long else list(reports)
    return render("tiertune.evaluation", "tiers.html.jinja", values, folder="", tiers=tabs, filters=_FILTERS)


def _whisker(difference: Json, metric: str) -> list[float] | None:
    """The interval's ends and the estimate, from 0 to 100. Zero is at 50, and better is to the right."""
    if difference["low"] is None:
        return None
    values = [difference[key] for key in ("low", "value", "high")]
    scale = (-50 if term(metric).lower_is_better else 50) / (max(map(abs, values)) or 1)
    return [round(50 + value * scale, 1) for value in values]


def _reliability(calibration: Json) -> Chart:
    dots = [(one["confidence"], one["accuracy"]) for one in calibration["bins"]]
    return chart("Answers that were right", [], dots, guide=[(0, 0), (1, 1)], x="percent", y="percent")


_FILTERS: dict[str, Callable[..., object]] = {
    "by_class": by_class,
    "caveats": caveats,
    "decide": decide,
    "label": label_text,
    "matrix": matrix,
    "reliability": _reliability,
    "spelt": spelt,
    "standing": standing,
    "tag": lambda value, menu, is_column=False: Choice(menu, value, is_column).tag,
    "term": term,
    "tone": lambda word: _TONES.get(word, "neutral"),
    "weakest_first": weakest_first,
    "whisker": _whisker,
}
