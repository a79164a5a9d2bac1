"""Checkpoints that are complete or invisible, ordered by step and bounded in number."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from tiertune.files import commit, files_under, link_or_copy, read_json, remove, sha256_file, write_json
from tiertune.training.history import History
from tiertune.training.ranks import Ranks

log = logging.getLogger(__name__)

_DIGESTS = "digests.json"
_HISTORY = "history.json"
_DRAFT = ".partial"


@dataclass(frozen=True)
class Checkpoint:
    """A folder of `history.json` and named parts. A sharded model has each part once per rank."""

    folder: Path
    ranks: Ranks

    @property
    def step(self) -> int:
        return int(self.folder.name.removeprefix("step-"))

    def history(self) -> History:
        return History(**read_json(self.folder / _HISTORY))

    def part(self, name: str) -> Path:
        return self.folder / (f"{name}-{self.ranks.rank}.pt" if self.ranks.sharded else f"{name}.pt")

    def load(self, name: str) -> Any:
        return torch.load(self.part(name), map_location="cpu", weights_only=True)

    def is_whole(self) -> bool:
        try:
            digests = read_json(self.folder / _DIGESTS)
            return all(sha256_file(self.folder / name) == digest for name, digest in digests.items())
        except (OSError, ValueError):
            return False


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    keep: int | None
    """How many of the newest stay. None is all."""
    ranks: Ranks

    def newest(self) -> Checkpoint | None:
        """The last whole one. A damaged one is passed over, and replaced when the run gets there again."""
        for checkpoint in reversed(self.all()):
            if self.ranks.gather(self.ranks.is_first and checkpoint.is_whole())[0]:
                return checkpoint
            log.warning("%s is damaged, so training resumes from before it.", checkpoint.folder)
        return None

    def save(
        self, history: History, parts: Mapping[str, Any], carried: Mapping[str, str | Path]
    ) -> Checkpoint:
        """`carried` names parts that equal another: one of `parts`, or a file of an earlier checkpoint."""
        draft = Checkpoint(self.folder / _DRAFT, self.ranks)
        final = Checkpoint(self.folder / f"step-{history.step}", self.ranks)
        if self.ranks.is_first:
            remove(draft.folder)
            draft.folder.mkdir(parents=True)
        self.ranks.wait()
        if self.ranks.is_first or self.ranks.sharded:
            for name, value in parts.items():
                _write(value, draft.part(name))
            for name, same in carried.items():
                link_or_copy(same if isinstance(same, Path) else draft.part(same), draft.part(name))
        self.ranks.wait()
        if self.ranks.is_first:
            write_json(draft.folder / _HISTORY, asdict(history))
            digests = {name: sha256_file(path) for name, path in files_under(draft.folder).items()}
            write_json(draft.folder / _DIGESTS, digests)
            commit(draft.folder, final.folder)
            if self.keep:
                so_far = [checkpoint.step for checkpoint in self.all() if checkpoint.step <= history.step]
                self.discard(so_far[: -self.keep].__contains__)
        self.ranks.wait()
        return final

    def discard(self, is_unwanted: Callable[[int], bool]) -> None:
        for checkpoint in self.all() if self.ranks.is_first else ():
            if is_unwanted(checkpoint.step):
                # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
                remove(self.folder / _DRAFT)
                remove(checkpoint.folder.rename(self.folder / _DRAFT))

    def all(self) -> list[Checkpoint]:
        folders = [path for path in self.folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
        return sorted((Checkpoint(folder, self.ranks) for folder in folders), key=lambda one: one.step)


def _write(value: Any, path: Path) -> None:
    try:
        with path.open("wb") as file:
            torch.save(value, file)
    except RuntimeError as error:
        # torch reports a full disk as a failed assertion of its own.
        raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
