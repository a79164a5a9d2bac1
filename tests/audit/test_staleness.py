"""What was made from a final/ that has since been replaced."""

import shutil
from pathlib import Path

import pytest

from support import audited
from support.audited import FINAL, answer, command
from tiertune.chain.plan import Plan
from tiertune.chain.runner import run
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.models import TierJob
from tiertune.jobs.training import Publish, Train

EVAL, LOOSE = "results/tier1/eval", "results/elsewhere/model.bin"


class Export(TierJob):
    """Any stage that publishes a loose file after a model."""

    stage = "export"
    version = 1

    def needs(self):
        return [Publish(self.project, self.name)]

    def published(self):
        return {"model.bin": Path(LOOSE)}


@pytest.fixture
def exported(built, monkeypatch):
    monkeypatch.chdir(built.path)
    run(built.job(Export), lambda work: (work.out / "model.bin").touch())
    assert answer(built, "verify")["stale"] == []
    return built


def stale(project, *path):
    report = answer(project, "verify", *path)
    assert report["faults"] == []
    return report["ok"], [entry["path"] for entry in report["stale"]]


def test_a_retrain_calls_the_report_and_the_exports_stale_and_so_does_verify(exported):
    exported.set_tier(max_steps=1)
    exported.build(Train)
    said = exported.snakemake(FINAL).stdout
    for path in (EVAL, LOOSE):
        assert said.count(f"{path} is stale: it was made from an earlier {FINAL}, which was another") == 1
    assert stale(exported) == (False, [LOOSE, EVAL])
    assert stale(exported, f"{EVAL}/report.json") == (False, [EVAL])
    assert stale(exported, FINAL) == (True, [])
    status, said = command(exported, "verify", LOOSE)
    assert status == 1 and f"STALE  {LOOSE} is stale" in said and "; 1 stale." in said

    shutil.copytree(exported / EVAL, exported / "results/tier1/kept")
    exported.build(Evaluate)
    (exported / LOOSE).unlink()
    (exported / "results/store/receipts/export.tier1.json").unlink()
    assert stale(exported) == (False, ["results/tier1/kept"])


def test_new_records_of_the_same_weights_make_them_stale_without_failing(exported, capsys):
    with exported.config() as config:
        config["project"] = "renamed"
    exported.build(Publish)
    assert f"{EVAL} is stale: it was made from an earlier {FINAL}, with the same" in capsys.readouterr().err
    assert stale(exported) == (True, [LOOSE, EVAL])


def test_a_signature_makes_nothing_stale(exported):
    with exported.config() as config:
        config["signing_key"] = str(audited.write_keys(exported.path)[0])
    assert Plan().reason(exported.job(Publish))
    exported.build(Publish)
    assert answer(exported, "verify")["stale"] == []
