"""The command that draws the curves of a run that is still going."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.project import RESULTS, Project
from tiertune.cli.answers import answer, built_results, project_as_a_run_sees_it
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from tiertune.files import Json, atomic
from tiertune.jobs.progress import progress
from tiertune.jobs.training import Train

app = typer.Typer()

_PAGE = RESULTS / "logs" / "curves.html"
_SECONDS_BETWEEN_LOOKS = 10


@app.command()
def curves(
    watch: Annotated[bool, typer.Option("--watch", help="Keep the page up to date, until Ctrl-C.")] = False,
    as_json: JsonOption = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Draw every tier's training curves so far on one page, even while a run is going."""
    built_results()
    project, seconds = project_as_a_run_sees_it(configfile), _SECONDS_BETWEEN_LOOKS if watch else None
    answer(_draw(project, seconds), _in_words, as_json)
    if seconds:
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(seconds)
                _draw(project, seconds)
        _draw(project, None)


def _draw(project: Project, reload_seconds: int | None) -> Json:
    from tiertune.evaluation.pages.overlays import curves_page

    tiers = {name: progress(Train(project, name)) for name in project.config.tiers}
    metrics, states = ({name: tier[key] for name, tier in tiers.items()} for key in ("metrics", "state"))
    page = curves_page(project.config.project, metrics, states, reload_seconds)
    with atomic(_PAGE) as draft:
        draft.write_text(page, encoding="utf-8")
    return {"page": _PAGE.as_posix(), "tiers": tiers}


def _in_words(report: Json) -> Iterator[str]:
    for name, tier in report["tiers"].items():
        yield f"{name}: {tier['state']}"
    yield f"Open {Path(report['page']).absolute()}"
