"""Lets a command be typed in any folder of a project."""

import os
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from tiertune.chain.project import RESULTS
from tiertune.cli.options import DEFAULT_CONFIG
from tiertune.terminal import printable_line


class InTheProject(TyperCommand):
    """Goes up to the folder with config.yaml. Paths that were typed still lead where they did."""

    def invoke(self, ctx: Any) -> Any:
        typed = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name).name == "COMMANDLINE"
        }
        here = Path.cwd()
        root = next((folder for folder in (here, *here.parents) if (folder / DEFAULT_CONFIG).is_file()), here)
        if root != here and "configfile" not in typed and not (here / RESULTS).is_dir():
            typer.echo(printable_line(f"In {root}:"), err=True)
            ctx.params |= {
                name: Path(os.path.relpath(value, root))
                for name, value in typed.items()
                if isinstance(value, Path) and not value.is_absolute()
            }
            os.chdir(root)
        return super().invoke(ctx)
