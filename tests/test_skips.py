"""CI cannot pass by skipping."""

import os
import re
import subprocess
import sys

from support.project import CHECKOUT

TESTS = {
    "test_one.py": """
import pytest
def test_real_data(shared_data): pass
def test_a_tool(): pytest.importorskip("no_such_package")
def test_hardware(): pytest.skip("this machine has no card")
""",
    "test_whole_file.py": "import pytest; pytest.importorskip('no_such_package')",
    "conftest.py": (CHECKOUT / "tests/conftest.py").read_text().replace("from support import models\n", ""),
}


def test_missing_data_or_tools_fail_under_the_flag_that_ci_gives_both_suites(tmp_path):
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "--no-skips", "--continue-on-collection-errors"]
    environment = os.environ | {"TIERTUNE_SHARED": "", "PYTHONPATH": str(CHECKOUT / "tests")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "1 failed, 1 skipped, 2 errors" in done.stdout, done.stdout
    assert "under --no-skips: TIERTUNE_SHARED does not name" in done.stdout

    suites = re.findall(r"step make (test\S*) (.*)", (CHECKOUT / ".ci/run").read_text())
    assert [name for name, options in suites if "--no-skips" in options] == ["test", "test-system"]
