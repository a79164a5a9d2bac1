"""`cascade.json` in words: as a page, and as lines for the terminal."""

from collections.abc import Iterator

from tiertune import pages
from tiertune.evaluation.charts import Chart, chart
from tiertune.files import Json


def headline(report: Json) -> str:
    bound = f"at most {percent(report['max_error'])} of the answers are wrong"
    if not report["certified"]:
        return f"Not certified: these rows cannot show that {bound}"
    certified = f"With {percent(report['confidence'])} confidence, {bound} on data like the held-out rows"
    return certified + (f", but not on {', '.join(broken)}" if (broken := _broken(report)) else "")


def summary_lines(report: Json) -> Iterator[str]:
    yield f"{headline(report)}."
    if not report["certified"]:
        yield report["reason"]
    for name, result in {"Held out": report["held_out"], **report["tests"]}.items():
        if result["answered"]:
            shares = ", ".join(f"{tier} {share:.1%}" for tier, share in result["shares"].items())
            yield f"{name}: {result['coverage']:.1%} answered ({shares}), {result['error']:.1%} wrongly."
    yield from report["notes"]


def cascade_page(report: Json) -> str:
    def curve(result: Json, title: str) -> Chart:
        line = [(point["coverage"], point["error"]) for point in result["curve"]]
        chosen = [(result["coverage"], result["error"])] if result["answered"] else []
        bound = [(coverage, report["max_error"]) for coverage in (0, 1)]
        return chart(title, line, chosen, guide=bound, x="percent", y="percent")

    return pages.render(
        "tiertune.evaluation",
        "cascade.html.jinja",
        report | {"headline": headline(report), "broken": _broken(report)},
        folder="cascade",
        tiers=[tier["name"] for tier in report["tiers"]],
        filters={"percent": percent, "curve": curve},
    )


def percent(setting: float) -> str:
    """With all its digits: a bound must not be rounded."""
    return f"{100 * setting:.10g}%"


def _broken(report: Json) -> list[str]:
    return [name for name, test in report["tests"].items() if test["verdict"] == "above"]
