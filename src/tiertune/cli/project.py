"""Commands that set a project up."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.project import RESULTS
from tiertune.cli.options import DEFAULT_CONFIG
from tiertune.config import load_config
from tiertune.config.schema import schema_text
from tiertune.errors import UserError
from tiertune.terminal import printable_line
from tiertune.workflow.scaffold import STARTER, write_files, write_project

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder. It is made if missing.")],
    recipe: Annotated[
        str | None, typer.Option(help=f"The config to start from. By default, {STARTER}.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own rows, in place of a recipe. They are not copied."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="With --data: a Hub id or a folder.")
    ] = None,
) -> None:
    """Write a config, a Snakefile and the profiles into a folder, for a recipe or for your own data."""
    if (data and recipe) or (model is not None and not data):
        raise UserError("Give either --recipe, or --data with or without --model.")
    if data:
        _init_for_data(folder, data, model)
        return
    for path in write_project(folder, recipe or STARTER):
        typer.echo(f"Wrote {path}")
    config = load_config(folder / DEFAULT_CONFIG)
    if config.container and not (folder / config.container).exists():
        build = shlex.join(["make", "sif", f"DIR={folder.absolute()}"])
        typer.echo(f"Every rule runs in {config.container}. Build it in tiertune's checkout: {build}")
    target = RESULTS / next(iter(config.tiers)) / "final"
    typer.echo(f"Next: cd {shlex.quote(str(folder))} && snakemake --cores 1 {target}")


def _init_for_data(folder: Path, data: Path, model: str | None) -> None:
    from tiertune.workflow.own_config import OwnConfig

    own = OwnConfig.for_file(data, model, folder)
    wrote = [f"Wrote {path}" for path in write_files(folder, own.text.encode())]
    when = "Next" if own.is_complete else "Once that is put right"
    next_step = f"{when}: cd {shlex.quote(str(folder))} && snakemake --cores 1"
    typer.echo("\n".join(map(printable_line, [*wrote, *own.findings(), next_step])))


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, which gives an editor completion."""
    typer.echo(schema_text(), nl=False)
