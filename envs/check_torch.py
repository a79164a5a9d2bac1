"""Fails unless torch is the build named on the command line (hip, cuda or any) and has what Unsloth needs.

For hip and cuda it prints the folder that holds torch. TORCH_CUDA is the CUDA that suits the machine.
"""

import os
import runpy
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

OLDEST, TOO_NEW = (2, 10), (2, 15)


def folder_of_torch(build: str) -> Path:
    # Importing torch itself would need packages that a bare base may not have yet.
    torch = find_spec("torch")
    if not torch or not torch.origin:
        sys.exit(f"torch.version.{build} is not set: {sys.executable} has no torch.")
    version = runpy.run_path(str(Path(torch.origin).with_name("version.py")))
    has = f"{sys.executable} has torch {version['__version__']}"
    if not version.get(build):
        sys.exit(f"torch.version.{build} is not set: {has}.")
    if not OLDEST <= tuple(map(int, version["__version__"].split(".")[:2])) < TOO_NEW:
        sys.exit("{}, and tiertune needs {}.{} or later, below {}.{}.".format(has, *OLDEST, *TOO_NEW))
    runs = os.environ.get("TORCH_CUDA", "").partition(".")[0]
    if build == "cuda" and runs and int(version["cuda"].partition(".")[0]) > int(runs):
        sys.exit(f"{has}, built for CUDA {version['cuda']}. The driver or the card stops at CUDA {runs}.")
    needs = {
        "torchvision": find_spec("torchvision"),
        "triton": find_spec("triton"),
        "a C compiler": any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))),
        "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if missing := [name for name, found in needs.items() if not found]:
        sys.exit(f"{has}, but Unsloth also needs {', '.join(missing)}.")
    return Path(torch.origin).parents[1]


if sys.argv[1] != "any":
    print(folder_of_torch(sys.argv[1]))
