"""What spares a job its imports takes nothing from it."""

import subprocess
import sys

import torch

from tiertune.jobs.training import Train
from tiertune.modeling.compiling import compiling_on_first_call


def test_a_hidden_package_is_not_found_and_can_still_be_imported():
    program = (
        "import importlib.util; from tiertune.startup import hide_from_probes; hide_from_probes({'yaml'});"
        "assert importlib.util.find_spec('orjson') and not importlib.util.find_spec('yaml'); import yaml"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_tracker_that_is_asked_for_is_not_hidden(project):
    assert "wandb" in project.job(Train).unused_packages()
    project.set_tier(report_to=["wandb"])
    assert "wandb" not in project.job(Train).unused_packages()


def test_a_function_is_compiled_once_with_its_options_when_it_is_first_called(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **options: compiled.append(options) or function)
    with compiling_on_first_call():
        size = torch.compile(dynamic=False)(abs)
    assert compiled == []
    assert (size(-1), size(-2), compiled) == (1, 2, [{"dynamic": False}])
