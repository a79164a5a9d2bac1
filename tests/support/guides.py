"""Follows a guide as its reader does: types each `sh` block, and puts each `yaml` block into the config."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.project import CHECKOUT, ProjectFolder


@dataclass
class Reader:
    folder: Path
    swaps: dict[str, str]
    """Regular expressions, and what stands in their place."""

    def follow(self, guide):
        """Returns what each command printed."""
        text = (CHECKOUT / "docs/guides" / f"{guide}.md").read_text(encoding="utf-8")
        printed = {}
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            for pattern, other in self.swaps.items():
                block = re.sub(pattern, other, block)
            if language == "yaml":
                with ProjectFolder(self.folder).config() as config:
                    _merge(config, yaml.safe_load(block))
            else:
                printed |= {command: self._type(command) for command in block.splitlines()}
        return printed

    def _type(self, command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-c", f"set -eo pipefail\n{{ {command}\n}} >&2 || exit\npwd"],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "CHECKOUT": str(CHECKOUT)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(f"$ {command}\n{done.stderr}", flush=True)
        assert done.returncode == 0, command
        self.folder = Path(done.stdout.strip())
        return done.stderr


def _merge(config, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(config.get(key), dict):
            _merge(config[key], value)
        else:
            config[key] = value
