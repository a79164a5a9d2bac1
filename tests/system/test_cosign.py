"""The check that docs/audit.md gives an auditor, with the real cosign. Its flags keep it offline."""

import os
import re
import shutil
import subprocess

import pytest

from support import audited
from support.audited import FINAL, command, flip_byte
from support.project import CHECKOUT, ProjectFolder
from tiertune.jobs.training import Publish

pytestmark = pytest.mark.system


def test_cosign_accepts_the_bundle_and_the_weights_and_nothing_else(tmp_path, tiny_llama):
    if shutil.which("cosign") is None:
        pytest.skip("cosign is not on PATH")
    project = ProjectFolder.create(tmp_path / "project", tiny_llama, max_steps=1)
    audited.write_keys(project.path)
    with project.config() as config:
        config["signing_key"] = "signing.pem"
    project.build(Publish)
    assert command(project, "bundle", FINAL, "audit.zip")[0] == 0
    shutil.unpack_archive(project / "audit.zip", project / "audit")
    [script] = re.findall(r"```sh\n([^`]*cosign[^`]*)```", (CHECKOUT / "docs/audit.md").read_text())

    def accepted():
        done = subprocess.run(
            ["sh", "-e", "-c", script],
            cwd=project.path,
            env={"PATH": os.environ["PATH"], "HOME": tmp_path},
            capture_output=True,
            text=True,
        )
        return done.returncode == 0, done.stderr.count("Verified OK")

    assert accepted() == (True, 5)
    for name in ("audit/README.md", "audit/ml-bom.cdx.json", f"{FINAL}/adapter_model.safetensors"):
        flip_byte(project / name)
        assert not accepted()[0]
        flip_byte(project / name)
    audited.write_keys(project.path)
    assert accepted() == (False, 0)
