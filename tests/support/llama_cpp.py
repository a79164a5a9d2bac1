"""The real llama-server, on a port of the loopback interface."""

import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import pytest

from tiertune.errors import UserError
from tiertune.jobs.llama_cpp import LlamaCpp


def require_llama_cpp():
    try:
        return LlamaCpp.find()
    except UserError as absence:
        pytest.skip(str(absence))


@contextmanager
def llama_server(model, *options):
    """Yields a function that posts JSON to a path of the server and returns its answer."""
    with (
        llama_server_address(model, *options) as address,
        httpx.Client(base_url=address, timeout=600, trust_env=False) as client,
    ):
        yield lambda path, **body: client.post(path, json=body).raise_for_status().json()


@contextmanager
def llama_server_address(model, *options):
    command = [require_llama_cpp().server, "-m", model, "--host", "127.0.0.1", "--port", "0", "--offline"]
    command += ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--no-warmup", *options]
    # Asked for the same tokens twice, the server aborts when it rewinds a recurrent model's state.
    command += ["--no-cache-prompt"]
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT) as server,
    ):
        try:
            yield _address(server, Path(log.name))
        finally:
            server.kill()


def _address(server, log):
    for _ in range(6000):
        ended, printed = server.poll() is not None, log.read_text(errors="replace")
        if listening := re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", printed):
            return listening[1]
        if ended:
            break
        time.sleep(0.05)
    pytest.fail(f"llama-server did not start:\n{printed[-3000:]}")
