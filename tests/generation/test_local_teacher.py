"""A teacher that runs in the job's own process."""

import pytest

from support.project import ProjectFolder
from support.teacher import add_generated_source
from tiertune.files import read_jsonl
from tiertune.jobs.generation import GENERATED, Generate
from tiertune.jobs.training import Publish


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_llama):
    """A project whose tier has learnt to name a stage, and to stop."""
    rows = [{"prompt": f"What is the stage of case {n}?", "completion": f"Stage {n % 4}"} for n in range(40)]
    project = ProjectFolder.create(tmp_path_factory.mktemp("first"), tiny_llama, rows, method="lora")
    project.set_tier(num_epochs=8, learning_rate=0.02)
    project.build(Publish)
    return project


def taught_by(project, model, **settings):
    project.write_rows([{"question": f"What is the stage of case {n}?"} for n in range(50, 62)], "new.jsonl")
    teacher = {"model": str(model), "max_new_tokens": 12, "temperature": 0.7}
    add_generated_source(project, teacher, variables="new.jsonl", prompt="{question}", **settings)
    return list(read_jsonl(project.build(Generate, "synthetic") / GENERATED))


def test_a_trained_tier_answers_a_files_prompts(project, trained):
    rows = taught_by(project, trained / "results/tier1/final")
    assert len(rows) == 12
