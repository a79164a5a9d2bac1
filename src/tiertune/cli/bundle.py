"""The command that packs a model's records for an auditor."""

import typer

app = typer.Typer()
