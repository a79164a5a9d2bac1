"""The command that packs a model's records for an auditor."""

from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from tiertune.audit import formatting
from tiertune.audit.results_folder import ResultsFolder, plain
from tiertune.cli.answers import answer, built_results, whole_records
from tiertune.cli.options import DEFAULT_CONFIG, JsonOption
from tiertune.config import load_config

app = typer.Typer()


@app.command()
def bundle(
    path: Annotated[Path, typer.Argument(help="A tier's final/, merged/ or GGUF file.")],
    out: Annotated[Path, typer.Argument(help="The .zip to write.")],
    configfile: Annotated[
        Path | None, typer.Option(help="The config with `signing_key`, if not the project's config.yaml.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Pack a model's records, card, results and bill of materials for an auditor, without any row's text."""
    from tiertune.audit.bundle.subject import Subject
    from tiertune.audit.bundle.writing import write_bundle

    results = ResultsFolder.around(path) or built_results()
    given = plain(configfile) if configfile else results.root / DEFAULT_CONFIG
    with whole_records():
        subject = Subject.at(path, results)
        # A config's paths start from its project.
        with chdir(results.root):
            config = load_config(given) if configfile or given.exists() else None
        report = write_bundle(subject, config, plain(out))
    answer(report, formatting.bundle, as_json)
