"""The command that spot-checks a training run."""

import typer

app = typer.Typer()
