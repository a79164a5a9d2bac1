import gc
import os
import socket
from pathlib import Path

import pytest

from support import models
from support.project import ProjectFolder
from tiertune.offline import disable_telemetry
from tiertune.startup import collect_garbage_rarely

collect_garbage_rarely()
disable_telemetry()
os.environ.setdefault("OMP_NUM_THREADS", "1")

# No test cuts the power, and a tiny build flushes a hundred files. Other processes still do.
os.fsync = lambda descriptor: None

pytest_plugins = ["support.skips"]


def pytest_runtest_setup():
    """Stages collect garbage to free a model, and would walk the libraries' own objects each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_llama():
    return models.tiny_model("llama")


@pytest.fixture(scope="session")
def tiny_qwen():
    """Hybrid Qwen3.5, text only."""
    return models.tiny_model("qwen")


@pytest.fixture(scope="session")
def tiny_qwen_multimodal():
    """Laid out as the published Qwen3.5 checkpoints are, with a vision tower and `mtp` tensors."""
    return models.tiny_model("qwen_multimodal")


@pytest.fixture(scope="session")
def tiny_mt5():
    return models.tiny_model("mt5")


@pytest.fixture
def project(tmp_path, tiny_llama):
    """A folder with 40 short rows and one quick tier on the tiny Llama. Nothing is built yet."""
    return ProjectFolder.create(tmp_path / "project", tiny_llama)


@pytest.fixture(scope="session")
def shared_data():
    return _shared("data")


@pytest.fixture(scope="session")
def shared_cases():
    return _shared("cases")


def _shared(name):
    if not os.environ.get("TIERTUNE_SHARED"):
        pytest.skip("TIERTUNE_SHARED does not name the folder of real data and hard cases")
    return Path(os.environ["TIERTUNE_SHARED"]).resolve() / name


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
