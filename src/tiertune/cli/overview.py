"""Commands that say where a project stands."""

from collections.abc import Iterator

import typer

from tiertune.audit.runs import list_runs
from tiertune.cli.answers import answer, built_results, project_as_a_run_sees_it, whole_records
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from tiertune.files import Json

app = typer.Typer()

_WIDEST_SETTING = 40


@app.command()
def status(as_json: JsonOption = False, configfile: ConfigOption = DEFAULT_CONFIG) -> None:
    """Say what is running and how far it is, and what is due and why."""
    from tiertune.workflow import status

    answer(status.status(project_as_a_run_sees_it(configfile)), status.in_words, as_json)


@app.command()
def runs(as_json: JsonOption = False) -> None:
    """List every training run in the store, with the settings that differ and its scores."""
    with whole_records():
        answer({"runs": list_runs(built_results())}, _runs_table, as_json)


def _runs_table(report: Json) -> Iterator[str]:
    from tiertune.evaluation.pages.terms import term

    runs = report["runs"]
    if not runs:
        yield "No run has finished yet."
        return
    scored = [run["scores"] for run in runs if run["scores"]]
    metrics = list(dict.fromkeys(filter(None, [*(scores["main_metric"] for scores in scored), "loss"])))
    other_rows = len({(scores["eval_set"], scores["eval_rows"]) for scores in scored}) > 1

    def cells(run: Json) -> Iterator[tuple[str, str]]:
        scores = run["scores"]
        yield "finished (UTC)", run["finished"][:16].replace("T", " ")
        yield "tier", run["tier"]
        yield from ((key, _spelt(value)) for key, value in run["settings"].items())
        yield "train loss", term("loss").figure(run["train_loss"])
        for metric in metrics if scored else ():
            value = scores and scores["tuned"].get(metric)
            yield f"eval {metric}", "-" if value is None else term(metric).figure(value)
        if other_rows:
            yield "eval rows", f"{scores['eval_rows']} (set {scores['eval_set']})" if scores else "-"
        yield "where", ", ".join(run["published"]) or run["path"]

    rows = [[title for title, _ in cells(runs[0])], *([cell for _, cell in cells(run)] for run in runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    if other_rows:
        yield "Scores can be compared only where the eval rows are the same."


def _spelt(value: object) -> str:
    from tiertune.evaluation.pages.background import spelt

    text = "-" if value is None else spelt(value)
    half = _WIDEST_SETTING // 2 - 2
    return text if len(text) <= _WIDEST_SETTING else f"{text[:half]}...{text[-half:]}"
