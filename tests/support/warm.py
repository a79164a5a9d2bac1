"""`python -m MODULE` in a fork of a process that has made its imports, which are most of a short command."""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["snakemake.cli", "tiertune.cli.main", "tiertune.workflow.invocation"])


def run_warm(command, *, cwd, stderr):
    """As `subprocess.run` with piped text. What Python reads only as it starts is that of the first call."""
    command = list(map(str, command))
    assert command[:2] == [sys.executable, "-m"]
    with TemporaryDirectory() as folder:
        out = Path(folder, "out")
        errors = out if stderr == subprocess.STDOUT else Path(folder, "errors")
        process = _FORKS.Process(target=_main, args=(command[2:], cwd, dict(os.environ), out, errors))
        process.start()
        process.join()
        apart = None if errors == out else errors.read_text()
        return subprocess.CompletedProcess(command, process.exitcode, out.read_text(), apart)


def _main(arguments, folder, environment, *streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()  # multiprocessing ends its processes without them.
