import pytest

from support.teacher import teaching


@pytest.fixture
def teacher():
    with teaching() as server:
        yield server


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("tiertune.generation.server.FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
