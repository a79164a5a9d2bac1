"""A dataset on the Hugging Face Hub: which of its files make a subset's split, and their download.

The files are read like any others. `datasets` would infer types, and turn the code 007 into 7.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from tiertune.chain.retries import cause, retried
from tiertune.config.data import Source
from tiertune.data.downloads import Download, WrongChecksum
from tiertune.data.hub_splits import NoSuchSplit, split_files
from tiertune.errors import UserError


@dataclass(frozen=True)
class Listing:
    commit: str
    files: list[RepoSibling]


def list_split(source: Source, commit: str | None, config_key: str) -> Listing:
    ask = partial(HfApi().dataset_info, revision=commit or source.revision, timeout=30, files_metadata=True)
    with _explained(source, config_key):
        info = retried(str(source.hub), partial(ask, str(source.hub)))
        files = {file.rfilename: file for file in info.siblings or ()}
        configs = (info.card_data.get("configs") if info.card_data else None) or []
        names = split_files(source, files, [config for config in configs if isinstance(config, dict)])
    return Listing(str(info.sha), [files[name] for name in names])


def download(source: Source, listing: Listing, folder: Path, config_key: str) -> list[Path]:
    """The Hub's own client would begin a file again after a kill or a reset connection."""
    with _explained(source, config_key):
        for file in listing.files:
            url = hf_hub_url(str(source.hub), file.rfilename, repo_type="dataset", revision=listing.commit)
            sha256 = file.lfs.sha256 if file.lfs else None  # The Hub states it for large files alone.
            Download(url, sha256, file.size, build_hf_headers(), hf_raise_for_status).to(
                folder / file.rfilename
            )
    return [folder / file.rfilename for file in listing.files]


@contextmanager
def _explained(source: Source, config_key: str) -> Iterator[None]:
    try:
        yield
        return
    except NoSuchSplit as error:
        problem = str(error)
    except WrongChecksum:
        problem = "sent a file without the SHA-256 that the Hub states. Try again."
    except GatedRepoError:
        problem = "is gated. Accept its terms on the Hub, and set HF_TOKEN."
    except RevisionNotFoundError:
        problem = (
            f"has no revision '{source.revision or 'main'}', or no longer has the commit in tiertune.lock."
        )
    except (RepositoryNotFoundError, HFValidationError):
        problem = "is not a dataset on the Hub. Check its id; for a private one, set HF_TOKEN."
    except (httpx.HTTPError, OSError) as error:
        if getattr(error, "errno", None):
            raise  # A full disk, or the like.
        problem = (
            f"could not be fetched from {constants.ENDPOINT} ({cause(error)}). "
            "Check the network and try again."
        )
    raise UserError(f"{config_key}: {source.hub} {problem}")
