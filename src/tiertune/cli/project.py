"""Commands that set a project up."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tiertune.chain.project import RESULTS
from tiertune.cli.options import DEFAULT_CONFIG
from tiertune.config import load_config
from tiertune.workflow.scaffold import STARTER, write_project

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder. It is made if missing.")],
    recipe: Annotated[str, typer.Option(help="The config to start from.")] = STARTER,
) -> None:
    """Write a config, a Snakefile, the profiles and the recipe's data into a folder."""
    for path in write_project(folder, recipe):
        typer.echo(f"Wrote {path}")
    config = load_config(folder / DEFAULT_CONFIG)
    if config.container and not (folder / config.container).exists():
        build = shlex.join(["make", "sif", f"DIR={folder.absolute()}"])
        typer.echo(f"Every rule runs in {config.container}. Build it in tiertune's checkout: {build}")
    target = RESULTS / next(iter(config.tiers)) / "final"
    typer.echo(f"Next: cd {shlex.quote(str(folder))} && snakemake --cores 1 {target}")
