"""The data report: one HTML file that needs no network, and quotes no row."""

from pathlib import Path

from tiertune.files import Json
from tiertune.pages import render


def write_report(path: Path, summary: Json) -> None:
    page = render("tiertune.data", "report.html.jinja", {"summary": summary}, folder="data")
    path.write_text(page, encoding="utf-8")
