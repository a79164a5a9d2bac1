"""Commands that follow a row: where it went, and out of all those places."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tiertune.audit import erasure, tracing
from tiertune.audit.forgetting import Forgetting
from tiertune.audit.query import Query
from tiertune.audit.results_folder import ResultsFolder
from tiertune.audit.search import RawFiles
from tiertune.audit.trace_text import forget_lines, trace_lines
from tiertune.chain.project import RESULTS, Project
from tiertune.cli.answers import answer, built_results, whole_records
from tiertune.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from tiertune.config import Config, load_config
from tiertune.errors import UserError
from tiertune.jobs.data import Curate
from tiertune.jobs.forgotten import Marks, pending_files, refuse_unfinished_forget

app = typer.Typer()

RowsArgument = Annotated[
    str,
    typer.Argument(help="A record's id, a `group_by` value such as a patient's number, or a piece of text."),
]


@app.command()
def trace(
    text_or_id: RowsArgument, configfile: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Say where a record came from, and list every model, export and report that descends from it."""
    query = Query(text_or_id)
    with _in_project(configfile) as (results, configfile), whole_records():
        refuse_unfinished_forget()
        try:
            raw = _raw_files(load_config(configfile))
        except UserError as error:
            raw = _raw_files(None)
            raw.not_searched[""] = f"the sources' files ({error})"
        answer(asdict(tracing.trace(query, raw, results)), trace_lines, as_json)


@app.command()
def forget(
    text_or_id: RowsArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without it, only list what would go.")] = False,
    configfile: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Delete a record or a group from every corpus, model and report, and keep it out of later builds."""
    query = Query(text_or_id)
    with _in_project(configfile) as (results, configfile), whole_records():
        config = load_config(configfile)
        with erasure.nothing_running(results) if yes else nullcontext():
            if pending_files() and not yes:
                raise UserError("An earlier `forget` was cut off. Give --yes to finish it.")
            finished = [erasure.finish(pending, results, config.signing_key) for pending in pending_files()]
            plan, receipt = Forgetting.plan(query, _raw_files(config), results), None
            if yes and not plan.is_empty:
                receipt = erasure.finish(erasure.begin(plan, config.signing_key), results, config.signing_key)
        report = {
            "ok": bool(plan.rows or plan.deletions or finished or Marks.read().receipt_for(query.keys())),
            "to_do": not yes and not plan.is_empty,
            "receipt": receipt and str(receipt),
            "finished": list(map(str, finished)),
            "rows": list(map(asdict, plan.rows)),
            "group_mates": plan.group_mates,
            "deletions": list(map(asdict, plan.deletions)),
            "not_reached": plan.not_reached,
            "not_searched": plan.not_searched,
        }
        answer(report, forget_lines, as_json)


@contextmanager
def _in_project(configfile: Path) -> Iterator[tuple[ResultsFolder, Path]]:
    """A project that was never built may have rows to keep out."""
    results = ResultsFolder.around(Path()) or ResultsFolder(RESULTS.absolute())
    if not configfile.is_file():
        results = built_results()
    given = configfile.absolute() if configfile.is_file() else configfile
    with chdir(results.root):
        yield results, given


def _raw_files(config: Config | None) -> RawFiles:
    from tiertune.data.images.files import ImageNames
    from tiertune.data.source_rows import raw_records

    return RawFiles(
        Curate(Project(config)).needs() if config else [], partial(raw_records, names=ImageNames())
    )
