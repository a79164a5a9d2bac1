"""The entry point. Commands import what is heavy only when they run."""

import typer

from tiertune.cli import audit, bundle, machine, project, replay, rows, serving, tokens
from tiertune.errors import exit_on_user_error
from tiertune.logs import start_logging
from tiertune.offline import disable_telemetry
from tiertune.startup import collect_garbage_rarely

app = typer.Typer(
    help="Fine-tune a model per tier, and prove what went into it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (project, machine, tokens, audit, rows, replay, bundle, serving):
    app.add_typer(commands.app)


def main() -> None:
    collect_garbage_rarely()
    start_logging()
    disable_telemetry()
    with exit_on_user_error():
        app()
