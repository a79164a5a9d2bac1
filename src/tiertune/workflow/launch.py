"""Runs the workflow for the commands that drive it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tiertune import SNAKEFILE
from tiertune.errors import RUN_AGAIN, AlreadyShown, UserError
from tiertune.workflow.signals import stop_signals


def snakemake(
    targets: Sequence[str | Path],
    *,
    configfile: Path | None = None,
    folder: Path = Path(),
    overrides: Mapping[str, object] | None = None,
    options: Sequence[str] = (),
    to_stderr: bool = False,
) -> None:
    """Build `targets`, or raise `UserError` once the workflow has printed what went wrong.

    The targets are relative to `folder`, and `configfile` to the working directory. `to_stderr` keeps
    this process's stdout free of the jobs' output.
    """
    arguments = command(targets, configfile=configfile, folder=folder, overrides=overrides, options=options)
    with subprocess.Popen(arguments, cwd=folder, stdout=sys.__stderr__ if to_stderr else None) as process:
        # A signal may reach this process alone. It goes on as SIGTERM, so that no Ctrl-C counts twice.
        previous = {each: signal.signal(each, lambda *_: process.terminate()) for each in stop_signals()}
        try:
            status = process.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    wanted = ", ".join(map(str, targets))
    if status < 0:
        raise UserError(f"The workflow was killed before it had built {wanted}. {RUN_AGAIN}")
    if status:
        raise AlreadyShown(f"The workflow stopped before it had built {wanted}. The cause is above.")


def command(
    targets: Sequence[str | Path],
    *,
    configfile: Path | None = None,
    folder: Path = Path(),
    overrides: Mapping[str, object] | None = None,
    options: Sequence[str] = (),
) -> list[str]:
    """What to run in `folder`. Its own Snakefile comes first, since the user may have added to it."""
    arguments = [sys.executable, "-P", "-m", "snakemake", "--cores", "1"]
    if not (folder / "Snakefile").exists():
        arguments += ["--snakefile", str(SNAKEFILE)]
    if configfile and configfile.absolute() != (folder / "config.yaml").absolute():
        if not configfile.is_file():
            raise UserError(f"There is no {configfile}. Give --configfile the path of a config.")
        arguments += ["--configfile", str(configfile.absolute())]
    if overrides:
        arguments += ["--config", *(f"{key}={_spelt(value)}" for key, value in overrides.items())]
    return [*arguments, *options, "--", *map(str, targets)]


def _spelt(value: object) -> str:
    """Snakemake reads nothing after the `=` as null."""
    return "" if value is None else json.dumps(value, default=os.fspath)
