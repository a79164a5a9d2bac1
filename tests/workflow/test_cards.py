import os
import re
import subprocess
import sys

import pytest

from tiertune.jobs.tokens import Encode
from tiertune.workflow.cards import Cards

CUDA = "CUDA_VISIBLE_DEVICES"
HOLD = ["sh", "-c", f"echo ${CUDA}; read _"]


@pytest.fixture(autouse=True)
def no_cards(monkeypatch, tmp_path):
    for name in (CUDA, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    nvidia_smi(tmp_path, [])


def nvidia_smi(folder, lines):
    (folder / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    (folder / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({CUDA: "3, 5"}, Cards(CUDA, ("3", "5"))),
        ({CUDA: ""}, Cards()),
        ({CUDA: "0", "HIP_VISIBLE_DEVICES": "1,2"}, Cards("HIP_VISIBLE_DEVICES", ("1", "2"))),
        ({"ROCR_VISIBLE_DEVICES": "4,6"}, Cards(CUDA, ("0", "1"))),
    ],
)
def test_only_the_cards_that_the_user_allows_are_shared_out(monkeypatch, tmp_path, variables, expected):
    nvidia_smi(tmp_path, ["NVIDIA H100, Disabled"] * 8)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Cards.here() == expected


@pytest.mark.parametrize(
    ("lines", "count"),
    [(["H100, Disabled"] * 2, 2), (["H100, Disabled", "T400, [N/A]"], 0), (["H100, Enabled"] * 2, 0)],
)
def test_nvidia_cards_count_if_they_are_whole_and_alike(tmp_path, lines, count):
    nvidia_smi(tmp_path, lines)
    assert len(Cards.here(tmp_path).names) == count


def test_amd_cards_count_if_this_container_was_given_them(tmp_path):
    (tmp_path / "dri").mkdir()
    for node, (version, minor) in enumerate([(0, 0), (90402, 128), (90402, 136), (90402, 144)]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"gfx_target_version {version}\ndrm_render_minor {minor}\n"
        )
    for minor in (128, 144):
        (tmp_path / f"dri/renderD{minor}").touch()
    assert Cards.here(tmp_path, tmp_path).names == ("0", "1")


def test_a_job_holds_its_cards_until_it_dies(tmp_path):
    def start(count):
        command = [*Cards(CUDA, ("a", "b", "c")).prefix(sys.executable, count, 3), *HOLD]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        job = subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)
        return job, job.stdout.readline().strip()

    (first, one), (second, two), (third, waiting) = start(1), start(2), start(1)
    with first, second, third:
        assert (one, two) == ("a", "b,c") and waiting.startswith("Waiting")
        second.kill()
        assert third.stdout.readline() == "b\n"


def test_two_tiers_train_side_by_side_on_a_card_each(project, tiny_llama, tmp_path):
    project.set_tier("tier2", model=str(tiny_llama), max_seq_length=256)
    for tier in ("tier1", "tier2"):
        project.build(Encode, tier)
    # Each trainer says which card it has, and ends only once the other has begun too.
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, pathlib, sys, time
if sys.orig_argv[2].endswith("train.py"):
    pathlib.Path("card-" + os.environ["{CUDA}"]).touch()
    for _ in range(600):
        if len(list(pathlib.Path().glob("card-*"))) == 2:
            print("together", flush=True)
            break
        time.sleep(0.1)
    os._exit(1)
""")
    environment = {CUDA: "4,7", "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    targets = ("results/tier1/final", "results/tier2/final", "--cores", "4")
    said = project.snakemake(*targets, env=environment, check=False).stdout
    assert said.count("together") == 2, said
    assert sorted(path.name for path in project.path.glob("card-*")) == ["card-4", "card-7"]


def test_without_several_cards_one_model_runs_at_a_time(project):
    project.snakemake("results/data/train.jsonl", "--cores", "4")
    [log] = (project / ".snakemake/log").iterdir()
    assert re.search(r"local_models\W+1\b", log.read_text())
