"""Only the model's own files decide a training, and only a change of their bytes discards one."""

import json
import re
import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.chain.runner import run
from tiertune.chain.store import Statement
from tiertune.config import Config
from tiertune.errors import UserError
from tiertune.jobs.model_files import SMALL_FILE_SUFFIXES, WEIGHT_SUFFIXES, ModelFiles
from tiertune.jobs.models import FetchModel, ModelJob

MODEL = Path("model")
FILES = {
    "config.json": "{}",
    "generation_config.json": "{}",
    "tokenizer.json": "{}",
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": "part-1.safetensors"}}),
    "part-1.safetensors": "weights",
}
STRAYS = (
    *("notes.txt", "eval_results.json", "convert.py", "training_args.bin", "config (1).json"),
    *("tokenizer_old.json", "model_backup.safetensors", "._spiece.model", "README.md"),
)


class Fit(ModelJob):
    stage = "fit"
    version = 1

    def needs(self):
        return [self.base_model]

    def inputs(self):
        return self.base_model.model_files()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(FILES)


def write(files):
    MODEL.mkdir(exist_ok=True)
    for name, text in files.items():
        (MODEL / name).write_text(text)


def job(stage=Fit, **tier):
    config = {"data": {"sources": {"a": {"path": "a"}}}, "tiers": {"tier1": {"model": "model", **tier}}}
    return stage(Project(Config.model_validate(config)), "tier1")


def fit(meanwhile=lambda work: None, **tier):
    """What the work found in its scratch folder, or None if there was no work to do."""
    fetch, found = job(FetchModel, **tier), []
    digests = {path.name: fetch.project.digests.of(path) for path in fetch.inputs().values()}
    run(fetch, lambda work: None, found={"files": digests})

    def make(work):
        found.append((work.scratch / "checkpoint").exists())
        (work.scratch / "checkpoint").touch()
        meanwhile(work)
        (work.out / "weights").touch()

    if Plan().reason(job(**tier)):
        run(job(**tier), make)
    return {True: "resumed", False: "afresh"}[found[0]] if found else None


def kill(_):
    raise SystemExit(143)


@pytest.fixture
def first_release(monkeypatch):
    """Until `undo`, every file with a model's suffix is an input."""
    with monkeypatch.context() as patch:
        suffixes = SMALL_FILE_SUFFIXES + WEIGHT_SUFFIXES
        patch.setattr(ModelFiles, "__contains__", lambda _, name: name.endswith(suffixes))
        yield patch


def test_strays_cost_nothing_during_a_run_or_after_it():
    assert fit(lambda _: write(dict.fromkeys(STRAYS, "new"))) == "afresh"
    write(dict.fromkeys(STRAYS, "edited"))
    (MODEL / "link.json").symlink_to("nothing")
    assert fit() is None


@pytest.mark.parametrize("name", [*FILES, "chat_template.jinja", "adapter_config.json"])
def test_a_change_to_the_model_is_caught_during_a_run_and_after_it(name):
    with pytest.raises(UserError, match=f"model/{name} changed while"):
        fit(lambda _: write({name: FILES.get(name, "") + " "}))
    assert fit() == "afresh"
    (MODEL / name).unlink()
    assert fit() == "afresh"


def test_a_link_to_nothing_among_the_models_own_files_is_named():
    (MODEL / "tokenizer.model").symlink_to("../blobs/gone")
    with pytest.raises(UserError, match=r"tokenizer\.model is no file, or is a link to nothing"):
        Plan().reason(job())


def test_every_file_counts_for_a_model_that_runs_its_own_code():
    write({"config.json": '{"auto_map": {}}', "own.py": "", "table.txt": "1"})
    fit(trust_remote_code=True)
    write({"table.txt": "2"})
    assert fit(trust_remote_code=True) == "afresh"


@pytest.mark.parametrize("clean", [lambda: shutil.rmtree(MODEL), (MODEL / "part-1.safetensors").unlink])
@pytest.mark.parametrize("stopped", [False, True])
def test_a_model_that_goes_during_a_run_costs_nothing(clean, stopped):
    if stopped:
        with pytest.raises(SystemExit):
            fit(lambda work: (clean(), kill(work)))
    else:
        fit(lambda _: clean())
    write(FILES)
    assert fit() == ("resumed" if stopped else None)


def test_another_input_that_goes_during_a_run_still_discards_it():
    class Read(Job):
        stage, version = "read", 1

        def inputs(self):
            return {f"raw/{path.name}": path for path in MODEL.iterdir()}

    with pytest.raises(UserError, match=r"raw/config\.json changed while"):
        run(job(Read), lambda _: (MODEL / "config.json").unlink())


@pytest.mark.parametrize(
    "later", [lambda: None, lambda: write({"notes.txt": "2"}), (MODEL / "notes.txt").unlink]
)
@pytest.mark.parametrize("stopped", [False, True])
def test_work_that_the_first_release_keyed_on_a_stray_is_kept(first_release, stopped, later):
    write({"notes.txt": "1"})
    if stopped:
        with pytest.raises(SystemExit):
            fit(kill)
    else:
        fit()
    first_release.undo()
    later()
    assert fit() == ("resumed" if stopped else None)
    assert Statement.of_build(job().folder).places["model/notes.txt"] == MODEL / "notes.txt"
    assert fit() is None
    (MODEL / "generation_config.json").unlink()
    assert fit() == "afresh"


def test_every_vocabulary_file_that_transformers_names_is_the_models():
    sources = Path(metadata.distribution("transformers").locate_file("transformers")).rglob(
        "tokenization_*.py"
    )
    tables = (
        re.findall(r"^VOCAB_FILES_NAMES = \{(.*?)\}", path.read_text(), re.M | re.S) for path in sources
    )
    names = {name for found in tables for table in found for name in re.findall(r': "(.+?)"', table)}
    names = {name for name in names if name.endswith(SMALL_FILE_SUFFIXES)}
    own = ModelFiles(MODEL, trust_remote_code=False)
    assert len(names) > 10 and [name for name in names if name not in own] == []


def test_a_build_for_the_store_alone_leaves_what_was_published():
    class Export(Fit):
        def published(self):
            return {WHOLE_BUILD: Path("results/tier1/merged")}

    fit()
    shutil.rmtree("results/store/fit")
    run(job(Export), lambda work: (work.out / "which").write_text("earlier"))
    write({"config.json": "{ }"})
    run(replace(job(Export), store_only=True), lambda work: (work.out / "which").write_text("later"))
    assert Path("results/tier1/merged/which").read_text() == "earlier"
    run(job(Export), kill)
    assert Path("results/tier1/merged/which").read_text() == "later"
