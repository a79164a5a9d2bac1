import os
import re
import shutil
import subprocess
import sys

import pytest

from support.project import CHECKOUT

pytestmark = pytest.mark.system


def gpu_check(folder, checkout=CHECKOUT):
    folder.mkdir()
    command = [sys.executable, "-m", "tiertune.hardware.gpu_check"]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(checkout / "src")})
    assert [path.name for path in folder.iterdir()] == ["gpu-check.md"]
    return done.returncode, (folder / "gpu-check.md").read_text()


def test_gpu_check_passes_on_a_cpu_and_leaves_only_its_report(tmp_path):
    status, report = gpu_check(tmp_path / "work")
    assert status == 0, report
    passed = "".join(re.findall(r"^\| ok .*", report, re.MULTILINE))
    for check in (
        "finite",
        "opening check",
        "gradient vector",
        "second run",
        "resumed",
        "Generation",
        "merged",
    ):
        assert check in passed
    assert re.search(r"\| tiertune.* \d+\.\d+ s .*\n\| Unsloth \+ TRL.* \d+\.\d+ s ", report)


@pytest.mark.parametrize(
    ("sound", "spoilt"),
    [
        ("if positions is not None:", "if False:"),
        ("    if boundaries:\n        examples = zip", "    if False:\n        examples = zip"),
    ],
    ids=["the convolution's mask", "the state's reset"],
)
def test_gpu_check_fails_without(tmp_path, sound, spoilt):
    copy = tmp_path / "checkout"
    for name in ("src", "scripts", "rules", "profiles"):
        shutil.copytree(CHECKOUT / name, copy / name)
    shutil.copy(CHECKOUT / "Snakefile", copy)
    source = copy / "src/tiertune/modeling/delta_rule.py"
    assert source.read_text().count(sound) == 1
    source.write_text(source.read_text().replace(sound, spoilt))
    status, report = gpu_check(tmp_path / "work", copy)
    assert status == 1 and re.search(r"\| FAILED \| .*packed.* off the plain one", report)
