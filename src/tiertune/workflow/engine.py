"""Runs a command wholly inside Docker or Podman, on the project in the working directory.

This is `make image-run`: python -m tiertune.workflow.engine ENGINE IMAGE [COMMAND...]
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from tiertune.config import Config, load_config
from tiertune.errors import UserError, exit_on_user_error
from tiertune.logs import start_logging
from tiertune.workflow.image import DIGEST, check_same_code
from tiertune.workflow.mounts import CERTIFICATES, credentials, host_variables, mount_options

_SECONDS_TO_SAVE = 300
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_ON_LOOPBACK = re.compile(r"(^|[/@])(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/?$")
_PASSED_ON = (
    *("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET", "LOG_LEVEL"),
    *(*_PROXIES, "NO_PROXY", "no_proxy", *CERTIFICATES, "TIERTUNE_MEMORY_BYTES"),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("MASTER_ADDR", "MASTER_PORT", "NODE_RANK"),
)


def run_options(
    config: Config | None,
    *,
    podman: bool,
    flavour: str,
    digest: str,
    security: Collection[str] = (),
    dev: Path = Path("/dev"),
) -> list[str]:
    # No `--init`: Snakemake is the first process, so it gets SIGTERM and passes it on to the trainer.
    options = ["--rm", "--ipc=host", f"--stop-timeout={_SECONDS_TO_SAVE}", f"--workdir={Path.cwd()}"]
    options += [*_user_options(podman, security), *_gpu_options(flavour, podman, "rootless" in security, dev)]
    generations = config.data.generations if config else []
    servers = [teacher for one in generations for teacher in one.teachers.values() if teacher.url]
    has_proxy_here = any(_ON_LOOPBACK.search(os.environ.get(name, "")) for name in _PROXIES)
    if "MASTER_ADDR" in os.environ or has_proxy_here or any(one.is_on_this_machine for one in servers):
        options.append("--network=host")
    given = host_variables() | {DIGEST: digest}
    options += [f"--env={name}={value}" for name, value in given.items()]
    # By name alone, so that no secret shows in the list of processes.
    wanted = {*_PASSED_ON, *(server.api_key_env for server in servers)}
    passed = (name for name in os.environ if name in wanted or name.startswith("WANDB_"))
    options += [f"--env={name}" for name in passed if name not in given]
    return options + mount_options(config, credentials())


def describe_engine(engine: str) -> tuple[bool, set[str]]:
    """Whether it is Podman, under whatever name, and which of rootless, userns and selinux apply to it."""
    said = subprocess.run([engine, "info", "--format={{json .}}"], capture_output=True, text=True).stdout
    # Docker lists "name=rootless" among its SecurityOptions, and Podman has "rootless": true.
    security = {
        name
        for name in ("rootless", "userns", "selinux")
        if re.search(rf'"name={name}\b|"{name}(Enabled)?": ?true', said)
    }
    return '"buildahVersion"' in said, security


def _user_options(podman: bool, security: Collection[str]) -> list[str]:
    """With these, what the container writes belongs to the user who started it."""
    # The other way past SELinux is to relabel the user's files.
    options = ["--security-opt=label=disable"] if "selinux" in security else []
    user = f"--user={os.getuid()}:{os.getgid()}"
    if "rootless" in security:
        # A rootless engine shows its owner as root, and only Podman can be told otherwise.
        return [*options, user, "--userns=keep-id"] if podman else [*options, "--user=0:0"]
    return [*options, user, *(["--userns=host"] if "userns" in security else [])]


def _gpu_options(flavour: str, podman: bool, rootless: bool, dev: Path) -> list[str]:
    if flavour == "cuda":
        return ["--device=nvidia.com/gpu=all" if podman else "--gpus=all"]
    if flavour != "rocm":
        return []
    if not (dev / "kfd").exists():
        raise UserError(
            f"There is no {dev / 'kfd'}, so the ROCm image would find no GPU. Load the amdgpu driver, "
            "or use the CPU image: `make image image-run FLAVOUR=cpu`."
        )
    # By number, since `video` and `render` have other numbers in the image.
    groups = sorted({str(node.stat().st_gid) for node in (dev / "kfd", *dev.glob("dri/*"))} - {"0"})
    if rootless:
        # The host's groups have no number in its namespace. Only Podman can keep them.
        groups = ["keep-groups"] if podman else []
    return [
        *(f"--device={dev / name}" for name in ("kfd", "dri")),
        *(f"--group-add={group}" for group in groups),
    ]


def _become_container(engine: str, image: str, command: Sequence[str]) -> None:
    if engine == "apptainer" or not shutil.which(engine):
        raise UserError(
            "Neither Docker nor Podman runs here. For Apptainer, name the file from `make sif` as the "
            "config's `container`. A host that is a container already needs only `make install-gpu`."
        )
    inspect = [engine, "image", "inspect", "--format={{.Id}}", image]
    found = subprocess.run(inspect, capture_output=True, text=True, check=False)
    if found.returncode:
        raise UserError(
            f"{engine} has no {image} to run; `make image` builds it. It said: {found.stderr.strip()}"
        )
    # The id is run and not the tag, which a build may move in the meantime.
    identity = found.stdout.strip().removeprefix("sha256:")
    flavour = check_same_code(image, [engine, "run", "--rm", "--network=none", identity])
    config = load_config(Path("config.yaml")) if Path("config.yaml").exists() or not command else None
    podman, security = describe_engine(engine)
    digest = f"sha256:{identity}"
    options = run_options(config, podman=podman, security=security, flavour=flavour, digest=digest)
    terminal = ["--interactive", "--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else []
    os.execvp(engine, [engine, "run", *terminal, *options, identity, *command])


if __name__ == "__main__":
    start_logging()
    with exit_on_user_error():
        _become_container(sys.argv[1], sys.argv[2], sys.argv[3:])
