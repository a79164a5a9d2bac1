"""Where a record's paths lead today. Records name files from the project's folder, which may have moved."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.chain.project import RESULTS, STORE
from tiertune.chain.store import RECEIPTS, Damaged, Receipt, Statement
from tiertune.files import sha256_file

_SIGNS_OF_A_PROJECT = ("config.yaml", "Snakefile", ".snakemake")


@dataclass(frozen=True)
class ResultsFolder:
    """A `results/` folder, in its project or copied out of it under any name."""

    path: Path

    @classmethod
    def around(cls, path: Path) -> Self | None:
        """The results that `path` is, lies in, or holds."""
        path = plain(path)
        for results in map(cls, (path / RESULTS, path, *path.parents)):
            named = results.path.name == RESULTS.name and results.path.is_dir()
            if results.locate(RECEIPTS).is_dir() or (named and results.in_project):
                return results
        return None

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def in_project(self) -> bool:
        return any((self.root / name).exists() for name in _SIGNS_OF_A_PROJECT)

    @property
    def store(self) -> Path:
        return self.locate(STORE)

    def locate(self, recorded: Path | str) -> Path:
        if Path(recorded).is_relative_to(RESULTS):
            return self.path / Path(recorded).relative_to(RESULTS)
        return self.root / recorded

    def builds(self, stage: str) -> list[Path]:
        return sorted(self.store.glob(f"{stage}/{'[0-9a-f]' * 20}"))

    def checked(self, statement: Statement, name: str) -> Path:
        """To say from an altered file that a row was never trained on would be worse than to say nothing."""
        path = self.locate(statement.request.folder / name)
        if not path.is_file() or sha256_file(path) != statement.subjects.get(name):
            raise Damaged(f"{shown(path)} is missing or was altered")
        return path

    def published(self, receipt: Receipt) -> list[Path]:
        """What a job put under `results/` for users, which leaves out downloads and signatures."""
        paths = (Path(name) for name in receipt.files)
        return [
            self.locate(path) for path in paths if path.is_relative_to(RESULTS) and STORE not in path.parents
        ]

    def receipts(self) -> dict[str, Receipt]:
        """Those that are whole, by their job's label."""
        found = {}
        for path in sorted(self.locate(RECEIPTS).glob("*.json")):
            with suppress(Damaged):
                found[path.stem] = Receipt.read(path)
        return found


def plain(path: Path) -> Path:
    """Absolute and without `..`. Links stay, since `results` may be one that leads to a larger disk."""
    return Path(os.path.normpath(path.absolute()))


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
