import contextlib
import io

import pytest

from support import audited
from support.project import ProjectFolder
from tiertune.jobs.training import Publish


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, tiny_llama):
    """Built once, through Snakemake, as far as the report. Tests that change anything take `built`."""
    project = audited.create(tmp_path_factory.mktemp("unbroken") / "project", tiny_llama)
    done = project.snakemake(audited.REPORT, env={"TZ": "UTC", "LC_ALL": "C.UTF-8", "PYTHONHASHSEED": "1"})
    (project.path.parent / "shown.txt").write_text(done.stdout)
    return project


@pytest.fixture
def built(unbroken, tmp_path):
    return audited.copy(unbroken, tmp_path / "built")


@pytest.fixture(scope="session")
def elsewhere(tmp_path_factory, tiny_llama):
    """The same inputs, built in another folder, time zone, locale and hash order, in strict mode."""
    project = audited.create(tmp_path_factory.mktemp("elsewhere") / "deep er" / "prøject", tiny_llama)
    with project.config() as config:
        config["strict"] = True
    project.snakemake(audited.FINAL, env={"TZ": "Pacific/Kiritimati", "LC_ALL": "C", "PYTHONHASHSEED": "2"})
    return project


@pytest.fixture(scope="session")
def next_week(unbroken, tmp_path_factory):
    """Built again after one note has been replaced and the steps capped. The store holds both models."""
    project = audited.copy(unbroken, tmp_path_factory.mktemp("next_week") / "project")
    notes = project / "notes.csv"
    notes.write_bytes(notes.read_bytes().replace(b"the liver", b"the pancreas"))
    project.set_tier(max_steps=3)
    project.set_tier("tier2", model="a secret/model")
    project.build(Publish)
    return project


@pytest.fixture
def rebuilding_here(monkeypatch):
    """`reproduce` runs the stage scripts in this process, which spares them their imports."""

    def build(targets, *, folder, **_):
        with contextlib.redirect_stderr(io.StringIO()):
            ProjectFolder(folder).build(Publish)

    monkeypatch.setattr("tiertune.cli.audit.snakemake", build)
