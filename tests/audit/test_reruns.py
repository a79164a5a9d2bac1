import os
import resource
import shutil
from pathlib import Path

import tiertune
from support import audited
from support.audited import FINAL, REPORT, builds, command, flip_byte, jobs_run, lasting_bytes
from support.project import CHECKOUT
from tiertune.chain.environment import package_versions
from tiertune.jobs.training import Publish

CORPUS = "results/data/train.jsonl"
NOTHING = "Nothing to be done"


def with_package(folder, name, version):
    """An environment in which a package looks upgraded."""
    record = folder / f"{name}-{version}.dist-info/METADATA"
    record.parent.mkdir(parents=True)
    record.write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


def test_touching_files_and_editing_a_comment_rerun_nothing(built):
    with (built / "config.yaml").open("a") as file:
        file.write("# A comment.\n")
    for path in sorted(built.path.rglob("*"), reverse=True):
        os.utime(path)
    done = built.snakemake(REPORT)
    assert NOTHING in done.stdout
    assert "environment has changed" not in done.stdout


def test_reinstalling_reruns_nothing_and_other_code_or_packages_are_reported(built, tmp_path):
    installed = tmp_path / "installed"
    for name in ("src", "scripts", "rules", "profiles"):
        shutil.copytree(CHECKOUT / name, installed / name, copy_function=shutil.copyfile)
    shutil.copyfile(tiertune.SNAKEFILE, installed / "Snakefile")
    (built / "Snakefile").write_text(f'include: "{installed / "Snakefile"}"\n')
    shutil.copytree(installed / "profiles", built / "profiles")

    done = built.snakemake(REPORT, env={"PYTHONPATH": str(installed / "src")})
    assert NOTHING in done.stdout
    assert "environment has changed" not in done.stdout

    with (installed / "scripts/train.py").open("a") as file:
        file.write("# Another release.\n")
    done = built.snakemake(REPORT, env=with_package(installed / "src", "peft", "99.0"))
    assert NOTHING in done.stdout
    [report] = [line for line in done.stdout.splitlines() if "environment has changed" in line]
    assert all(part in report for part in ("train.tier1", "the code went from", "peft went from", "to 99.0"))


def test_strict_mode_retrains_when_a_package_changes(elsewhere, tmp_path, monkeypatch):
    project = audited.copy(elsewhere, tmp_path / "project")
    assert NOTHING in project.snakemake(FINAL).stdout
    plan = project.snakemake("--dry-run", FINAL, env=with_package(tmp_path / "site", "orjson", "99.0"))
    assert "train.tier1: environment.orjson went from" in plan.stdout
    monkeypatch.setitem(package_versions(), "orjson", "99.0")
    project.build(Publish)
    assert len(builds(project, "train")) == 2


def test_byte_changed_under_the_old_size_and_mtime_reingests_its_source_alone(built):
    built.snakemake(CORPUS)  # The digests of this copy are now remembered.
    flip_byte(built / "notes.csv", (built / "notes.csv").read_bytes().index(b"lung"))
    for path in (built / "results").rglob("*"):  # As if copied from a machine whose clock is ahead.
        os.utime(path, (2**31 - 1, 2**31 - 1))

    plan = built.snakemake("--dry-run", FINAL)
    assert "ingest.notes: notes.csv changed" in plan.stdout
    assert "train.tier1: it follows encode.tier1, and works only if its inputs change" in plan.stdout
    assert jobs_run(built.snakemake(CORPUS)) == {"ingest.notes", "curate.all"}
    assert "about the mung?" in (built / CORPUS).read_text()


def test_changes_that_leave_the_training_as_it_was_do_not_retrain(built, unbroken):
    """Rows in another order, other eval settings, and a stored adapter that a bad disk has damaged."""
    lines = (built / "cases.jsonl").read_text().splitlines(keepends=True)
    (built / "cases.jsonl").write_text("".join(reversed(lines)))
    with built.config() as config:
        config["evaluation"]["max_new_tokens"] = 3
    flip_byte(*built.path.glob("results/store/train/*/model/adapter_model.safetensors"))

    done = built.snakemake(FINAL)
    assert {"ingest.cases", "publish.tier1"} <= jobs_run(done)
    assert "is restored from its published copy" in done.stdout
    assert builds(built, "train") == builds(unbroken, "train")
    assert lasting_bytes(built, FINAL) == lasting_bytes(unbroken, FINAL)
    assert command(built, "verify", FINAL)[0] == 0
    assert jobs_run(built.snakemake("--dry-run", REPORT)) == {"predict.tier1", "evaluate.tier1"}


def test_change_to_another_tier_leaves_this_one_alone(built):
    built.set_tier("tier2", model="model", lora_r=2)
    built.set_tier("tier1", save_steps=7, threads=2)
    done = built.snakemake("--dry-run", REPORT, "results/tier2/final")
    assert jobs_run(done) == {f"{stage}.tier2" for stage in ("fetch_model", "encode", "train", "publish")}


def test_going_back_to_an_earlier_config_republishes_without_training(unbroken, next_week, tmp_path):
    project = audited.copy(next_week, tmp_path / "project")
    trained = builds(project, "train")
    for name in ("config.yaml", "cases.jsonl", "notes.csv"):
        shutil.copyfile(unbroken / name, project / name)
    done = project.snakemake(FINAL)
    assert "(that build is in the store)" in done.stdout
    assert builds(project, "train") == trained
    assert (project / FINAL / "SHA256SUMS").read_bytes() == (unbroken / FINAL / "SHA256SUMS").read_bytes()
    assert command(project, "verify")[0] == 0


def test_failed_retrain_leaves_the_adapter_whole_and_is_not_called_up_to_date(built, unbroken):
    built.set_tier(learning_rate=0.02)
    room = (built / FINAL / "adapter_model.safetensors").stat().st_size // 2
    failed = built.snakemake(
        FINAL, check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert failed.returncode != 0
    assert "step 1/" in (built / "results/logs/train.tier1.log").read_text()
    assert lasting_bytes(built) == lasting_bytes(unbroken)
    assert command(built, "verify", FINAL)[0] == 0
    assert jobs_run(built.snakemake("--dry-run", FINAL)) == {"train.tier1", "publish.tier1"}

    # Neither the adapter's builds nor the unfinished work count as unused.
    assert audited.answer(built, "store", "--free")["freed"] == []
    [freed] = audited.answer(built, "store", "--free-unfinished")["freed"]
    assert Path(freed["path"]).suffix == ".work"
    assert command(built, "verify")[0] == 0


def test_files_deleted_or_changed_in_final_are_restored(built, unbroken):
    (built / FINAL / "adapter_model.safetensors").unlink()
    assert jobs_run(built.snakemake(FINAL)) == {"publish.tier1"}
    flip_byte(built / FINAL / "provenance/train.tier1.json")
    assert jobs_run(built.snakemake(FINAL)) == {"publish.tier1"}
    assert lasting_bytes(built) == lasting_bytes(unbroken)
    assert command(built, "verify")[0] == 0
