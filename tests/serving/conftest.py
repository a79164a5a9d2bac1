import os
import shutil
from unittest import mock

import pytest
from typer.testing import CliRunner

from support.project import ProjectFolder
from tiertune.cli.main import app
from tiertune.jobs.cascade import Certify
from tiertune.jobs.evaluation import Evaluate

STAGES = ("I", "II", "III", "IV")


def cases(numbers):
    """A stage is spelt out in most notes, and anyone's guess in every fifth."""
    return [
        {
            "note": f"case {number}" + f" is {STAGES[number % 4]}" * bool(number % 5),
            "stage": STAGES[number % 4],
        }
        for number in numbers
    ]


@pytest.fixture(scope="session")
def cascade_once(tmp_path_factory, tiny_llama):
    """Two classifiers, an adapter and a full model, with a test source and a certified cascade."""
    tier = {"task": "classification", "max_seq_length": 24, "batch_size": 8, "batching": "padded"}
    project = ProjectFolder.create(
        tmp_path_factory.mktemp("cascade"), tiny_llama, cases(range(500)), **tier, method="lora", max_steps=12
    )
    project.write_rows(cases(range(500, 560)), "test.jsonl")
    project.set_tier("tier2", model=str(tiny_llama), **tier, method="full", learning_rate=0.002, threads=1)
    with project.config() as config:
        source = {"path": "cases.jsonl", "prompt": "{note}", "response": "{stage}"}
        sources = {"cases": source, "other": source | {"path": "test.jsonl", "split": "test"}}
        config["data"] = {"eval_fraction": 0.5, "sources": sources}
        config["cascade"] = {"tiers": [1, 2], "max_error": 0.12, "confidence": 0.9}
    project.build(Certify, "all")
    return project


@pytest.fixture(scope="session")
def chatting_once(tmp_path_factory, tiny_llama):
    """A QLoRA tier that writes its answers, from a source with templates and a system prompt."""
    project = ProjectFolder.create(tmp_path_factory.mktemp("chatting"), tiny_llama, cases(range(60)))
    project.set_tier(num_epochs=5)
    with project.config() as config:
        templates = {
            "prompt": "What is the stage of {note}?",
            "response": "Stage: {stage}",
            "system": "tumour",
        }
        config["data"]["sources"]["cases"] |= templates
        config["data"]["identifiers"] = "redact"
        config["evaluation"] = {"max_new_tokens": 12, "label": {"pattern": r"Stage: (\w+)"}}
    project.build(Evaluate)
    return project


@pytest.fixture
def cascade(cascade_once, tmp_path):
    return ProjectFolder(shutil.copytree(cascade_once.path, tmp_path / "cascade"))


@pytest.fixture
def chatting(chatting_once, tmp_path):
    return ProjectFolder(shutil.copytree(chatting_once.path, tmp_path / "chatting"))


@pytest.fixture
def predict(monkeypatch):
    """Runs the command in this process, and returns the lines of answers.jsonl."""

    def run(project, file, *options):
        monkeypatch.chdir(project.path)
        with mock.patch.dict(os.environ):
            arguments = ["predict", file, "--out", "answers.jsonl", *options]
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return project.jsonl("answers.jsonl")

    return run
