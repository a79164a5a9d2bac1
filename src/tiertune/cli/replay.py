"""The command that spot-checks a training run."""

import os
import signal
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated
from unittest import mock

import typer

from tiertune.audit.lineage import Lineage
from tiertune.cli.answers import ModelArgument, answer, whole_records
from tiertune.cli.options import JsonOption
from tiertune.offline import go_offline
from tiertune.replay.text import replay_lines
from tiertune.training.checkpoint_layout import FEW_STEPS
from tiertune.workflow.signals import stop_signals

app = typer.Typer()


@app.command()
def replay(
    path: ModelArgument,
    steps: Annotated[int, typer.Option(min=1, help="How many to train from the starting point.")] = FEW_STEPS,
    from_step: Annotated[
        int | None, typer.Option(min=0, help="Start from the point after this step, not from a random one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a few steps of a run again, and its last ones. Exits 1 unless they give the recorded bytes."""
    from tiertune.replay import checking

    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        go_offline()
        # The scratch folder comes to hold weights, and `forget` would not find it.
        for number in stop_signals():
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tiertune-replay-")))
        with whole_records(), redirect_stdout(sys.stderr):
            report = checking.replay(Lineage.find(path), steps, from_step, scratch)
    answer(report, replay_lines, as_json)
