import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import CHECKOUT

# No engine runs in CI. This one answers as Docker does, and prints what it is asked to run.
ENGINE = f"""#!/bin/sh
case "$*" in
    info*) echo "$ENGINE_INFO" ;;
    *inspect*absent) echo "No such image" >&2; exit 1 ;;
    *inspect*) echo sha256:abc ;;
    *tiertune.workflow.inside)
        TIERTUNE_IMAGE_FLAVOUR=cpu exec "{sys.executable}" -m tiertune.workflow.inside ;;
    *) printf '%s\\n' "$@" ;;
esac
"""


@pytest.fixture
def make(project, tmp_path):
    (tmp_path / "docker").write_text(ENGINE)
    (tmp_path / "docker").chmod(0o755)

    def image_run(*variables, info=""):
        settings = [f"BIN={Path(sys.executable).parent}", f"ENGINE={tmp_path / 'docker'}", *variables]
        command = ["make", "--silent", "--old-file=install", "image-run", f"DIR={project.path}", *settings]
        environment = os.environ | {"HF_HOME": str(tmp_path / "cache"), "MAKEFLAGS": "", "ENGINE_INFO": info}
        return subprocess.run(command, cwd=CHECKOUT, env=environment, text=True, capture_output=True)

    return image_run


def test_make_runs_a_command_in_the_project_by_the_id_that_goes_on_record(make, project):
    asked = make("ARGS=tiertune doctor").stdout.splitlines()
    assert asked[0] == "run" and asked[-3:] == ["abc", "tiertune", "doctor"]
    assert {f"--workdir={project.path}", "--env=TIERTUNE_IMAGE_DIGEST=sha256:abc"} <= set(asked)
    assert f"type=bind,source={project.path},destination={project.path}" in asked


def test_an_image_that_was_not_built_is_named(make):
    assert "no absent to run; `make image` builds it" in make("IMAGE=absent").stderr


USER = f"--user={os.getuid()}:{os.getgid()}"


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ('{"SecurityOptions":["name=seccomp,profile=builtin","name=cgroupns"]}', {USER}),
        ('{"SecurityOptions":["name=rootless"]}', {"--user=0:0"}),
        ('{"SecurityOptions":["name=userns"]}', {USER, "--userns=host"}),
        (
            '{"host": {"buildahVersion": "1", "security": {"rootless": false, "selinuxEnabled": false}}}',
            {USER},
        ),
        (
            '{"host": {"buildahVersion": "1", "security": {"rootless": true, "selinuxEnabled": true}}}',
            {USER, "--userns=keep-id", "--security-opt=label=disable"},
        ),
    ],
)
def test_the_user_is_mapped_as_the_engine_needs_whatever_its_name(make, info, expected):
    asked = make(info=info).stdout.splitlines()
    assert {option for option in asked if option.startswith(("--user", "--security"))} == expected
