"""The entry point. Commands import what is heavy only when they run."""

from typing import Annotated

import typer

from tiertune import __version__
from tiertune.cli import (
    audit,
    building,
    bundle,
    curves,
    machine,
    overview,
    project,
    replay,
    rows,
    serving,
    tokens,
)
from tiertune.cli.subfolders import InTheProject
from tiertune.errors import exit_on_user_error
from tiertune.logs import start_logging
from tiertune.offline import disable_telemetry
from tiertune.startup import collect_garbage_rarely

app = typer.Typer(
    help="Fine-tune a model per tier, and prove what went into it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # The boxed help shows each switch as if it took a value.
    context_settings={"token_normalize_func": lambda word: word.replace("_", "-")},
)
for commands in (project, machine, tokens, building, overview, curves, serving, audit, rows, replay, bundle):
    for command in commands.app.registered_commands:
        command.short_help = command.callback.__doc__  # Left to itself, Typer cuts it off.
        if commands is not project:
            command.cls = InTheProject
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tiertune {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_rarely()
    start_logging()
    disable_telemetry()
    with exit_on_user_error():
        app()
