"""What a stage ran on: code, packages, image and hardware."""

import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import tiertune
from tiertune.chain.differences import differences
from tiertune.files import Json, files_under, sha256_file, sha256_json

_PACKAGES = (
    *("accelerate", "bitsandbytes", "charset-normalizer", "datasets", "fla-core", "jinja2", "numpy"),
    *("orjson", "peft", "pyarrow", "safetensors", "sentencepiece", "tokenizers", "torch", "transformers"),
    *("triton", "trl", "unsloth", "unsloth_zoo"),
)
_VARIABLES = (
    *("CUBLAS_WORKSPACE_CONFIG", "FLASH_ATTENTION_DETERMINISTIC", "HSA_OVERRIDE_GFX_VERSION"),
    *("PYTORCH_TUNABLEOP_ENABLED", "ROCBLAS_DEFAULT_ATOMICS_MODE"),
)
"""These choose a GPU's kernels. No others are recorded, since they may hold secrets."""


@cache
def code_digest() -> str:
    """One digest of the library and the stage scripts, the same for a checkout and for its wheel."""
    package, workflow = Path(tiertune.__file__).parent, tiertune.SNAKEFILE.parent
    files = files_under(package) | {
        f"scripts/{name}": path for name, path in files_under(workflow / "scripts").items()
    }
    return sha256_json(
        {
            name: sha256_file(path)
            for name, path in files.items()
            if "__pycache__" not in name and not name.startswith("workflow/files/")
        }
    )


@cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def describe_environment(image_digest: str | None) -> Json:
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    machine = {"commit": _commit(), "variables": variables, "hardware": describe_hardware()}
    return describe_software(image_digest) | machine


def describe_software(image_digest: str | None) -> Json:
    return {
        "tiertune": tiertune.__version__,
        "code_digest": code_digest(),
        "packages": package_versions(),
        "image_digest": image_digest,
    }


def software_changes(old: Json, new: Json) -> list[str]:
    """What differs between two descriptions of software, or of whole environments."""
    changes = differences(_versions(old), _versions(new), absent="none")
    return [f"{name} went from {before} to {after}" for name, (before, after) in changes.items()]


def _versions(software: Json) -> Json:
    image = (software["image_digest"] or "no container").removeprefix("sha256:")
    ours = {
        "tiertune": software["tiertune"],
        "the code": software["code_digest"][:12],
        "the image": image[:12],
    }
    return {**ours, **software["packages"]}


def describe_hardware() -> Json:
    """The GPUs are those that this process has used."""
    torch = sys.modules.get("torch")
    count = torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0
    gpus = [torch.cuda.get_device_name(index) for index in range(count)] if torch else []
    return {"host": platform.node(), "cpu": _cpu_name(), "cores": usable_cores(), "gpus": gpus}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _commit() -> str | None:
    """Of the checkout, or of the git URL that the package was installed from."""
    checkout = tiertune.SNAKEFILE.parent
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "rev-parse", "HEAD"]
            return subprocess.check_output(
                command, cwd=checkout, stderr=subprocess.DEVNULL, text=True
            ).strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("tiertune").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None
