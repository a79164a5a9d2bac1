import re
import shutil
import sys
from importlib import metadata

import pytest
from uv import find_uv_bin

from support.image import copy_torch, run
from support.project import CHECKOUT, ProjectFolder

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that edits are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).stdout.splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "."], [*identity, "commit", "--message=Test"]):
        run("git", *step, cwd=folder)
    return folder


def wheel_from_the_sdist(repository, folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_the_sdist, git_url])
def test_a_clean_install_makes_a_project_that_trains_once(source, repository, tiny_llama, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    copy_torch(venv)
    pins = re.findall(r"^[\w.-]+==\S+", (CHECKOUT / "envs/cpu.txt").read_text(), re.MULTILINE)
    (tmp_path / "pins.txt").write_text("\n".join([*pins, f"torch=={metadata.version('torch')}"]))
    install = (find_uv_bin(), "pip", "install", "--system-certs", "--python", venv / "bin/python")
    run(*install, "--constraints", tmp_path / "pins.txt", source(repository, tmp_path / "dist"))

    project = ProjectFolder(tmp_path / "project")
    run(venv / "bin/tiertune", "init", project.path, cwd=tmp_path)
    with project.config() as config:
        config["tiers"]["tier1"] |= {"model": str(tiny_llama), "max_steps": 2, "max_seq_length": 1024}
        config["tiers"]["tier1"].pop("revision", None)
    command = (venv / "bin/snakemake", "--cores", "1", "results/tier1/final")
    run(*command, cwd=project.path)
    assert (project / "results/tier1/final/adapter_model.safetensors").exists()
    assert "Nothing to be done" in run(*command, cwd=project.path).stdout
