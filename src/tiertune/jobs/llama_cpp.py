"""Where llama.cpp's programs are, and which build of it they belong to."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.errors import UserError
from tiertune.files import Json, sha256_file

FOLDER = "TIERTUNE_LLAMA_CPP"
"""This variable names the programs' folder, in place of the PATH."""

_WAY_OUT = (
    "Install it with `micromamba create -p ~/llama.cpp -c conda-forge 'llama.cpp=9222=cpu*'` and set "
    f"{FOLDER}=~/llama.cpp/bin, or get a release from https://github.com/ggml-org/llama.cpp. "
    "tiertune's image has it."
)


@dataclass(frozen=True)
class LlamaCpp:
    quantize: Path
    server: Path

    @classmethod
    def find(cls) -> Self:
        folder = os.environ.get(FOLDER)

        def program(name: str) -> Path:
            if found := shutil.which(name, path=Path(folder).expanduser() if folder else None):
                return Path(found).resolve()
            place = f"in {folder} ({FOLDER})" if folder else "on the PATH"
            raise UserError(
                f"`export.quantize` needs llama.cpp, and there is no `{name}` {place}. {_WAY_OUT}"
            )

        return cls(program("llama-quantize"), program("llama-server"))

    def describe(self) -> Json:
        """conda-forge's builds all call themselves version 1, so there the package says which it is."""
        answer = subprocess.run([self.server, "--version"], capture_output=True, text=True, check=False)
        said = answer.stdout + answer.stderr
        if not (version := re.search(r"^version: (.+)", said, re.MULTILINE)):
            raise UserError(f"{self.server} does not start: {' '.join(said.split()[-40:])} {_WAY_OUT}")
        packages = self.server.parent.parent.glob("conda-meta/llama.cpp-*.json")
        return {
            "version": version[1],
            "conda_package": next((path.stem for path in packages), None),
            "sha256": {program.name: sha256_file(program) for program in (self.quantize, self.server)},
        }
