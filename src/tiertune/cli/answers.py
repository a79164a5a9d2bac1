"""What the commands that question finished builds have in common."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.project import Project
from tiertune.chain.store import FORMAT_VERSION, Damaged
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.terminal import printable_line
from tiertune.workflow.image import Image, surrounding_digest

ModelArgument = Annotated[
    Path, typer.Argument(help="A tier's final/ or trial/, or an earlier one under results/store/publish/.")
]


def project_as_a_run_sees_it(configfile: Path) -> Project:
    """With `strict`, the image is part of every key."""
    project = Project(load_config(configfile), image_digest=surrounding_digest())
    if project.config.strict and (image := Image.named_in(project.config)) and image.path.is_file():
        return replace(project, image_digest=image.digest(project.digests))
    return project


def built_results() -> ResultsFolder:
    results = ResultsFolder.around(Path())
    if results is None or not results.store.is_dir():
        raise UserError(f"There is no results/store in {Path.cwd()}. Go to a project that has been built.")
    return results


@contextmanager
def whole_records() -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise UserError(
            f"{error}. Run Snakemake to mend a build that is in use, or `tiertune store --free` to be rid "
            "of one that is not."
        ) from None


def answer(report: Json, in_words: Callable[[Json], Iterable[str]], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps({"format_version": FORMAT_VERSION} | report, indent=2))
    else:
        typer.echo("\n".join(map(printable_line, in_words(report))))
    if not report.get("ok", True):
        raise typer.Exit(1)
