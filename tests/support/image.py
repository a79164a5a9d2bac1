"""The real Dockerfile.rocm, built with buildah over a Debian base that has this environment's CPU torch."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from support.project import CHECKOUT

BASE = "localhost/tiertune-stand-in"
IMAGE = "localhost/tiertune-test"
UNCOMPRESSED = "--mksquashfs-args=-noI -noD -noF -noX"
# Kept between test runs, so that a change of code builds only the last layers again.
_STORE = Path(tempfile.gettempdir(), "tiertune-test-images")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def require(*tools):
    if os.geteuid():
        pytest.skip("building images and making namespaces needs root")
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"not on the PATH: {', '.join(missing)}")


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    assert not check or done.returncode == 0, done.stdout[-6000:]
    return done


def buildah(*arguments, **options):
    storage = ["--root", _STORE / "layers", "--runroot", _STORE / "run", "--storage-driver", "overlay"]
    return run("buildah", *storage, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}, **options)


def copy_torch(venv):
    """Spares a download of several GB. Links would let an installer write into this environment."""
    torch = metadata.distribution("torch")
    for folder in {file.parts[0] for file in torch.files} - {".."}:
        shutil.copytree(torch.locate_file(folder), next(venv.glob("lib/*/site-packages")) / folder)


def build_base(scratch):
    """Like AMD's image, it has a Python in /opt/venv that holds torch."""
    if sys.version_info[:2] != (3, 11) or not metadata.version("torch").endswith("+cpu"):
        pytest.skip("the stand-in base takes this environment's torch, which must be a CPU build for 3.11")
    base = f"{BASE}:{metadata.version('torch').replace('+', '-')}"
    if buildah("inspect", "--type", "image", base, check=False).returncode == 0:
        return base
    root = scratch / "root"
    run("debootstrap", "--variant=minbase", "--include=python3-venv,ca-certificates", "bookworm", root)
    shutil.rmtree(root / "var/cache/apt/archives")
    shutil.copyfile(_CERTIFICATES, root / _CERTIFICATES.lstrip("/"))
    run("chroot", root, "/usr/bin/python3", "-m", "venv", "/opt/venv")
    copy_torch(root / "opt/venv")
    lines = ["FROM scratch", "COPY root /", "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
    (scratch / "Dockerfile").write_text("\n".join([*lines, f"ENV PIP_CERT={_CERTIFICATES}"]))
    buildah("build", "--tag", base, scratch)
    shutil.rmtree(root)
    return base


def build_image(base, *arguments, context=CHECKOUT, **options):
    return buildah(
        *("build", "--layers", "--pull-never", "--file", "Dockerfile.rocm", "--tag", IMAGE),
        *("--build-arg", f"BASE={base}", *arguments, "."),
        cwd=context,
        **options,
    )


def write_sif(path, image=IMAGE):
    archive = path.with_suffix(".tar")
    try:
        buildah("push", "--disable-compression", image, f"oci-archive:{archive}")
        run(
            *("apptainer", "build", "--disable-cache", "--force", UNCOMPRESSED),
            *(path, f"oci-archive:{archive}"),
        )
    finally:
        archive.unlink(missing_ok=True)
