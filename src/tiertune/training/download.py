"""A base model from the Hub, at one commit: its small files first, so that it can be refused early."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx
from huggingface_hub import HfApi, constants, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import read_json
from tiertune.jobs.model_files import SMALL_FILE_SUFFIXES

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


class _Unreachable(UserError):
    pass


@dataclass(frozen=True)
class HubModel:
    tier: Tier
    commit: str
    sizes: dict[str, int]
    """The files that loading needs."""

    @classmethod
    def look_up(cls, tier: Tier, pinned: str | None) -> Self:
        """Ask the Hub. Where it cannot be reached, a whole copy in the cache will do."""
        revision = pinned or tier.revision or "main"
        try:
            with _explaining_failure(tier):
                info = HfApi().model_info(
                    tier.model, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
                )
        except _Unreachable:
            if (cached := cls._cached(tier, revision)) is None:
                raise
            log.warning(
                "The Hub cannot be reached, so %s is the cached commit %s.", tier.model, cached.commit
            )
            return cached
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or () if "/" not in file.rfilename}
        if not (needed := _needed(sizes)):
            raise UserError(
                f"{tier.model} has no config.json with weights beside it. Name a transformers model."
            )
        return cls(tier, str(info.sha), needed)

    @classmethod
    def _cached(cls, tier: Tier, revision: str) -> Self | None:
        branch = _cache(tier) / "refs" / revision
        commit = branch.read_text(encoding="ascii").strip() if branch.is_file() else revision
        files = [path for path in (_cache(tier) / "snapshots" / commit).glob("*") if path.is_file()]
        needed = _needed({path.name: path.stat().st_size for path in files})
        indexes = [read_json(path) for path in files if path.name.endswith(".safetensors.index.json")]
        whole = all(shard in needed for index in indexes for shard in index["weight_map"].values())
        return cls(tier, commit, needed) if needed and whole else None

    @property
    def folder(self) -> Path:
        return _cache(self.tier) / "snapshots" / self.commit

    @property
    def missing_bytes(self) -> int:
        return sum(size for name, size in self.sizes.items() if not (self.folder / name).exists())

    @property
    def is_cached(self) -> bool:
        return all((self.folder / name).exists() for name in self.sizes)

    def download(self, *, weights: bool) -> list[Path]:
        names = sorted(name for name in self.sizes if weights or name.endswith(SMALL_FILE_SUFFIXES))
        if missing := [name for name in names if not (self.folder / name).exists()]:
            with _explaining_failure(self.tier):
                snapshot_download(self.tier.model, revision=self.commit, allow_patterns=missing)
        return [self.folder / name for name in names]


def _cache(tier: Tier) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{tier.model.replace('/', '--')}")


def _needed(sizes: dict[str, int]) -> dict[str, int]:
    """The small files and the weights in one format, safetensors first. Empty if that is no model."""
    for pattern in (r"model.*\.safetensors", r"pytorch_model.*\.bin"):
        weights = {name for name in sizes if re.fullmatch(pattern, name)}
        if weights and "config.json" in sizes:
            return {
                name: size
                for name, size in sizes.items()
                if name in weights or name.endswith(SMALL_FILE_SUFFIXES)
            }
    return {}


@contextmanager
def _explaining_failure(tier: Tier) -> Iterator[None]:
    try:
        yield
    except GatedRepoError:
        raise UserError(
            f"{tier.model} is gated. Accept its terms on the Hub, then set HF_TOKEN, which .env may hold."
        ) from None
    except RevisionNotFoundError:
        raise UserError(f"{tier.model} has no such revision. Check `revision` and tiertune.lock.") from None
    except (RepositoryNotFoundError, HFValidationError):
        raise UserError(
            f"The model '{tier.model}' is neither a folder nor on the Hub. Check its spelling; "
            "for a private model set HF_TOKEN in the environment or .env."
        ) from None
    except (httpx.HTTPError, ConnectionError, FileNotFoundError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise _Unreachable(
            f"The model '{tier.model}' could not be fetched from the Hub at {constants.ENDPOINT} ({cause}). "
            "Check its name and the network, or set `model` to a folder that holds it."
        ) from None
