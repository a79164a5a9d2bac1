"""A base model from the Hub, at one commit: its small files first, so that it can be refused early."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import httpx
from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from tiertune.chain.locks import lock
from tiertune.chain.retries import cause, retried
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.files import read_json
from tiertune.jobs.model_files import SMALL_FILE_SUFFIXES, is_notice

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_FILES_AT_ONCE = 8


class _Unreachable(UserError):
    pass


@dataclass(frozen=True)
class HubModel:
    tier: Tier
    commit: str
    sizes: dict[str, int]
    """The files that loading needs."""
    notices: list[str]
    """Its card and licence files, where they are not among those."""

    @classmethod
    def look_up(cls, tier: Tier, pinned: str | None) -> Self:
        """Ask the Hub. Where it cannot be reached, a whole copy in the cache will do."""
        revision = pinned or tier.revision or "main"
        cached = cls._cached(tier, revision)
        ask = partial(
            HfApi().model_info, tier.model, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
        )
        try:
            with _explaining_failure(tier):
                info = ask() if pinned and cached else retried(tier.model, ask)
        except _Unreachable:
            if cached is None:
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
        return cls(tier, str(info.sha), needed, sorted(filter(is_notice, sizes.keys() - needed)))

    @classmethod
    def _cached(cls, tier: Tier, revision: str) -> Self | None:
        branch = _cache(tier) / "refs" / revision
        commit = branch.read_text(encoding="ascii").strip() if branch.is_file() else revision
        files = [path for path in (_cache(tier) / "snapshots" / commit).glob("*") if path.is_file()]
        needed = _needed({path.name: path.stat().st_size for path in files})
        indexes = [read_json(path) for path in files if path.name.endswith(".safetensors.index.json")]
        whole = all(shard in needed for index in indexes for shard in index["weight_map"].values())
        notices = sorted(path.name for path in files if is_notice(path.name) and path.name not in needed)
        return cls(tier, commit, needed, notices) if needed and whole else None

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

        def fetch_missing() -> None:
            # By name: `snapshot_download` lists the commit's tree first, which not every mirror serves.
            missing = [name for name in names if not (self.folder / name).exists()]
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                list(pool.map(partial(hf_hub_download, self.tier.model, revision=self.commit), missing))

        with _explaining_failure(self.tier):
            retried(self.tier.model, fetch_missing, progress=lambda: -self.missing_bytes)
        return [self.folder / name for name in names]

    def download_notices(self) -> list[Path]:
        """Those that can be had. Training does not need them, and the cache may be read-only."""
        for name in (name for name in self.notices if not (self.folder / name).exists()):
            try:
                retried(
                    self.tier.model, partial(hf_hub_download, self.tier.model, name, revision=self.commit)
                )
            except (httpx.HTTPError, OSError) as error:
                log.warning(
                    "%s of %s could not be fetched (%s), so cards and merged models go without it. "
                    "`snakemake --cores 1 --forcerun fetch_model` tries again.",
                    *(name, self.tier.model, cause(error)),
                )
        return [self.folder / name for name in self.notices if (self.folder / name).exists()]


def clear_leftovers(tier: Tier) -> None:
    """The Hub's client never returns to a part that a killed process left. A live one's is locked."""
    locks = Path(constants.HF_HUB_CACHE, ".locks", _cache(tier).name)
    for part in _cache(tier).glob("blobs/*.incomplete"):
        # The cache may be another user's.
        with suppress(OSError):
            if held := lock(locks / f"{part.name.partition('.')[0]}.lock", wait=False):
                with held:
                    part.unlink()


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
    except (httpx.HTTPError, OSError) as error:
        if getattr(error, "errno", None):
            raise  # A full disk, or the like.
        raise _Unreachable(
            f"The model '{tier.model}' could not be fetched from the Hub at {constants.ENDPOINT} "
            f"({cause(error)}). Check its name and the network, or set `model` to a folder that holds it."
        ) from None
