"""Setting up on other people's machines. Their drivers and torch builds are stand-ins, and so is pip."""

import os
import shutil
import subprocess
import sys

import pytest

from support.project import CHECKOUT

NVIDIA_SMI = 'case "$1" in *driver_version) echo {} ;; *compute_cap) echo {} ;; esac'
# `python -m venv` makes a real environment, in which pip and uv only write down what they are asked for.
PYTHON = """
if [ "$1 $2" = "-m venv" ]; then
    {python} -m venv --without-pip "$3" && cp -r {pip} "$3"/lib/*/site-packages/ && cp {uv} "$3/bin/"
else
    exec {python} "$@"
fi
"""


class Host:
    def __init__(self, folder):
        self.folder, self.checkout = folder, folder / "checkout"
        shutil.copytree(CHECKOUT / "envs", self.checkout / "envs")
        for name in ("Makefile", "Dockerfile.rocm", ".dockerignore", "pyproject.toml"):
            shutil.copy(CHECKOUT / name, self.checkout)
        for name in ("nvidia-smi", "docker", "podman"):
            self.tool(name, "exit 1")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "image"], check=True)
        (self.packages,) = folder.glob("image/lib/*/site-packages")
        (folder / "pip.py").write_text("import sys; print('pip', *sys.argv[1:])")
        uv = self.tool("uv", 'echo uv "$@"')
        self.tool("python3", PYTHON.format(python=folder / "image/bin/python", pip=folder / "pip.py", uv=uv))

    def tool(self, name, script):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def with_torch(self, version, *, hip=None, cuda=None):
        for name in ("torch", "torchvision", "triton"):
            (self.packages / name).mkdir()
            (self.packages / name / "__init__.py").touch()
        (self.packages / "torch/version.py").write_text(f"__version__, hip, cuda = {version, hip, cuda}")

    def run(self, *command):
        path = f"{self.folder / 'bin'}:/usr/bin:/bin"
        return subprocess.run(
            command,
            cwd=self.checkout,
            env={"PATH": path, "HOME": str(self.folder), "TMPDIR": str(self.folder)},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def make(self, *arguments):
        return self.run("make", "--silent", "DISK_GB=0", *arguments)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(
    ("driver", "card", "asked"),
    [
        ("580.65.06", "12.0", "--requirement envs/torch.txt"),
        ("570.124.06", "9.0", "torch==2.10.0"),
        ("580.65.06", "7.0", "torch==2.10.0"),
    ],
)
def test_the_torch_build_follows_the_driver_and_the_card(host, driver, card, asked):
    host.tool("nvidia-smi", NVIDIA_SMI.format(driver, card))
    assert f"pip install {asked}\n" in host.make("install").stdout


@pytest.mark.parametrize(("flavour", "build"), [("rocm", {"hip": "7.2"}), ("cuda", {"cuda": "12.8"})])
def test_one_command_sets_up_on_the_torch_of_a_pytorch_image(host, flavour, build):
    host.with_torch("2.10.0+x", **build)
    host.tool("nvidia-smi", NVIDIA_SMI.format("570.1", "8.0") if flavour == "cuda" else "exit 1")
    done = host.make("install-gpu", *(["FLAVOUR=rocm"] if flavour == "rocm" else []))
    assert done.returncode == 0 and f"--requirement envs/{flavour}.txt" in done.stdout, done.stdout
    assert not [line for line in done.stdout.splitlines() if line.startswith("pip") and "torch" in line]
    found = host.run(".venv/bin/python", "-c", "import torch; print(torch.__file__)").stdout
    assert found.startswith(str(host.packages))


@pytest.mark.parametrize(
    ("version", "cuda", "cause"),
    [("2.8.0+cu128", "12.8", "needs 2.10 or later"), ("2.13.0", "13.0", "stops at CUDA 12")],
)
def test_a_torch_that_does_not_suit_is_not_borrowed(host, version, cuda, cause):
    host.with_torch(version, cuda=cuda)
    host.tool("nvidia-smi", NVIDIA_SMI.format("570.1", "9.0"))
    said = host.make("install-gpu").stdout
    assert cause in said and "pip install torch==2.10.0" in said
    assert not list(host.checkout.rglob("*.pth"))


def test_a_cuda_torch_gets_its_own_torchvision(host):
    host.run("python3", "-m", "venv", ".venv")
    (packages,) = host.checkout.glob(".venv/lib/*/site-packages")
    (packages / "torch.py").touch()
    (packages / "torch-2.13.0.dist-info").mkdir()
    (packages / "torch-2.13.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.13.0+cu130\n")
    assert "--no-deps torchvision==0.28.0\n" in host.run("envs/install.sh", ".venv", "cuda").stdout


def test_rocm_without_amds_torch_is_refused_before_anything_is_made(host):
    host.with_torch("2.13.0+cpu")
    done = host.make("install-gpu", "FLAVOUR=rocm")
    assert done.returncode != 0 and "torch.version.hip is not set" in done.stdout
    assert not (host.checkout / ".venv").exists()


def test_every_missing_tool_and_the_disk_are_named_before_the_build(host):
    said = host.make("sif", "DISK_GB=100000000", "DIR=absent").stdout
    for cause in ("no `apptainer`", "`docker info` fails", "DIR=absent", "GB free and needs about 350000000"):
        assert cause in said
    assert "Nothing was built" in said


def test_an_engine_gets_the_proxy_by_name_and_the_drivers_cuda(host):
    host.tool("docker", 'echo "$@"')
    host.tool("nvidia-smi", NVIDIA_SMI.format("550.1", "8.0"))
    said = host.run(
        "env", "https_proxy=http://me:hunter2@proxy.example", "make", "image", "FLAVOUR=cuda"
    ).stdout
    assert "--build-arg https_proxy " in said and "TORCH_CUDA=12.8" in said and "hunter2" not in said


def test_apptainer_alone_gets_amds_base_by_its_digest_and_only_code(host):
    shows = 'cat "$2"; (cd "$(dirname "$2")/context" && find . -type f); touch "$1"'
    host.tool("apptainer", f"shift $(($# - 2)); {shows}")
    for name in ("src/code.py", ".env", "src/.env", "data/rows.csv", "rows.csv"):
        (host.checkout / name).parent.mkdir(exist_ok=True)
        (host.checkout / name).touch()
    said = host.make("sif").stdout
    assert said.startswith("Bootstrap: docker\nFrom: docker.io/rocm/pytorch@sha256:4449f856")
    files = {line for line in said.splitlines() if line.startswith("./") and not line.startswith("./envs/")}
    assert files == {"./pyproject.toml", "./src/code.py"}
    assert (host.checkout / "tiertune-rocm.sif").exists()

    with (host.checkout / "Dockerfile.rocm").open("a") as dockerfile:
        dockerfile.write("USER nobody\n")
    assert "cannot build this step: USER nobody" in host.make("sif").stdout


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD card")  # noqa: PTH110
def test_gpu_check_runs_in_the_image_file_or_else_without_a_container(host):
    host.tool("nvidia-smi", NVIDIA_SMI.format("580.1", "9.0"))
    host.tool("apptainer", 'echo "$@"')
    host.with_torch("2.13.0", cuda="13.0")
    (host.packages / "tiertune/hardware").mkdir(parents=True)
    (host.packages / "tiertune/hardware/gpu_check.py").write_text("import os; print('checked', os.getcwd())")
    assert f"checked {host.folder}\n" in host.make("gpu-check", f"DIR={host.folder}").stdout

    shutil.rmtree(host.checkout / ".venv")
    (host.folder / "tiertune-cuda.sif").touch()
    said = host.make("gpu-check", f"DIR={host.folder}").stdout
    assert "--nv" in said and "sha256:e3b0c442" in said and said.endswith("-m tiertune.hardware.gpu_check\n")
    assert not (host.checkout / ".venv").exists()
    host.tool("nvidia-smi", "exit 1")
    assert "Checking in tiertune-cuda.sif" in host.make("gpu-check", f"DIR={host.folder}").stdout


@pytest.mark.parametrize("minor", [10, 13])
def test_a_python_that_the_readme_does_not_name_is_refused(host, minor):
    pretend = f"import sys; sys.version_info = (3, {minor}, 0)"
    host.tool("python3", f'[ "$1" = -c ] && exec {sys.executable} -c "{pretend}; $2"')
    done = host.make("install")
    assert done.returncode != 0 and "needs Python 3.11 or 3.12" in done.stdout
    assert "Python 3.11 or 3.12" in (CHECKOUT / "README.md").read_text()
