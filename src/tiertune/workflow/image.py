"""The image that a config names, as the host sees it."""

import json
import logging
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune import __version__
from tiertune.chain.digests import Digests
from tiertune.chain.environment import code_digest
from tiertune.config import Config
from tiertune.errors import UserError
from tiertune.workflow import inside
from tiertune.workflow.mounts import credentials, host_variables, mount_options

log = logging.getLogger(__name__)

DIGEST = "TIERTUNE_IMAGE_DIGEST"
"""Docker tells a container nothing of its image, so whoever starts it sets this variable."""

ENTER = "tiertune-enter"


def is_inside() -> bool:
    return inside.FLAVOUR in os.environ


def surrounding_digest() -> str | None:
    """The digest of the image that this process runs in, or None on a host."""
    if is_inside() and DIGEST not in os.environ:
        log.warning("%s is not set, so the records cannot name this image. `make image-run` sets it.", DIGEST)
    return os.environ.get(DIGEST, "unknown") if is_inside() else None


def check_same_code(name: str, run_in_image: Sequence[str]) -> str:
    """Returns the image's flavour. The host plans the jobs and the image runs them, so they must agree."""
    answer = subprocess.run([*run_in_image, *inside.COMMAND], capture_output=True, text=True, check=False)
    if answer.returncode:
        cause = " ".join(answer.stderr.split()[-60:])
        raise UserError(
            f"tiertune does not start in {name}. Is it built from Dockerfile.rocm? It said: {cause}"
        )
    image = json.loads(answer.stdout.splitlines()[-1])
    if image["code_digest"] != code_digest():
        raise UserError(
            f"{name} holds different tiertune code ({image['version']}, {image['code_digest'][:12]}) from "
            f"this host ({__version__}, {code_digest()[:12]}). Build the image again from the host's code."
        )
    return str(image["flavour"])


@dataclass(frozen=True)
class Image:
    """An Apptainer image file."""

    path: Path

    @classmethod
    def named_in(cls, config: Config) -> Self | None:
        """None also where Snakemake itself runs in an image, and every rule with it."""
        return cls(Path(config.container).expanduser()) if config.container and not is_inside() else None

    def digest(self, digests: Digests) -> str | None:
        return f"sha256:{digests.of(self.path)}" if self.path.is_file() else None

    def obstacle(self) -> str | None:
        """Why no rule can run in it."""
        if not _runtime():
            return (
                f"The config runs every rule in {self.path} (`container`), but there is no `apptainer` on "
                "the PATH. Install Apptainer, or run everything in Docker or Podman with `make image-run`. "
                "On a host that is a container already, remove `container` and run `make install-gpu`."
            )
        if not self.path.is_file():
            build = shlex.join(["make", "sif", f"DIR={Path.cwd()}"])
            return (
                f"container: there is no image file {self.path}. Build one in tiertune's checkout with "
                f"`{build}`, or get one from a registry with `apptainer pull`."
            )
        if shlex.quote(str(self.path)) != str(self.path):
            return f"container: Snakemake hands '{self.path}' to a shell unquoted. Give it a plainer path."
        return None

    def options(self, config: Config, given: str) -> str:
        """Apptainer's options for every job, once the image has shown that it holds the host's code.

        `--rocm` is left out: /dev is shared anyway, and it would cover the image's ROCm with the host's.
        """
        # Root inside a rented container lacks capabilities that Apptainer would try to pass on.
        ours = ["--no-privs"] if os.geteuid() == 0 else []
        options = f"{shlex.join([*ours, *mount_options(config, credentials())])} {given}"
        flavour = check_same_code(str(self.path), [*self.entry(options), ENTER])
        return f"{options} --nv" if flavour == "cuda" else options

    def entry(self, options: str) -> list[str]:
        """What Snakemake puts before a rule's command, for the commands that we start ourselves."""
        start = [_runtime() or "apptainer", "exec", "--home", str(Path.cwd()), *shlex.split(options)]
        return [*start, str(self.path), *_as_on_the_host()]

    def stage_command(self, stage: str, hashed_at: str, prefix: Sequence[str] = ()) -> list[str]:
        return [*_as_on_the_host(), ENTER, *prefix, *inside.COMMAND, str(self.path), hashed_at, stage]


def _as_on_the_host() -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in host_variables().items())]


def _runtime() -> str | None:
    return shutil.which("apptainer") or shutil.which("singularity")
