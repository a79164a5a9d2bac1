"""A file from a URL, which is at its path whole and with the right checksum, or not at all."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from tiertune.chain.locks import lock
from tiertune.chain.project import SCRATCH
from tiertune.chain.retries import cause, retried
from tiertune.errors import UserError
from tiertune.files import commit, sha256_file, sha256_json
from tiertune.urls import without_secrets

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


class WrongChecksum(Exception):
    """Its argument is the SHA-256 of what came."""


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None
    size: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    raise_for_status: Callable[[httpx.Response], object] = httpx.Response.raise_for_status

    @property
    def shown(self) -> str:
        return without_secrets(self.url)

    def to(self, path: Path) -> None:
        """A download that fails leaves nothing. One that is killed leaves a hidden part to go on from."""
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_name(f".{path.name}.partial")
        # Two sources may name one file, and be fetched at once.
        held = lock(SCRATCH / "downloads" / sha256_json(str(path)), wait=True)
        assert held
        with held:
            if self.sha256 and path.is_file() and sha256_file(path) == self.sha256:
                part.unlink(missing_ok=True)
                return
            log.info("Downloading %s to %s", self.shown, path)
            try:
                self._complete(part)
            except Exception:
                part.unlink(missing_ok=True)
                raise
            commit(part, path)

    def _complete(self, part: Path) -> None:
        if not self.sha256:  # Nothing could show that an earlier part is sound.
            part.unlink(missing_ok=True)
        for _ in range(2):
            resumed = retried(self.shown, lambda: self._continue(part), lambda: _size(part))
            if not self.sha256 or (found := sha256_file(part)) == self.sha256:
                return
            part.unlink()
            if not resumed:
                break
        raise WrongChecksum(found)

    def _continue(self, part: Path) -> bool:
        """Returns whether bytes of an earlier try were kept."""
        start = _size(part)
        headers = {**self.headers, "Accept-Encoding": "identity"} | (
            {"Range": f"bytes={start}-"} if start else {}
        )
        with httpx.stream(
            "GET", self.url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS
        ) as response:
            # Some servers label a .gz file as encoded for transport. Its checksum is still that of the .gz.
            as_sent = response.url.path.endswith((".gz", ".zst"))
            as_sent |= response.headers.get("Content-Encoding", "identity") == "identity"
            fits = as_sent and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
            resumes = response.status_code == httpx.codes.PARTIAL_CONTENT
            if start and (
                response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE or (resumes and not fits)
            ):
                part.unlink()
                return self._continue(part)
            self.raise_for_status(response)
            with part.open("ab" if resumes else "wb") as file:
                file.writelines(response.iter_raw() if as_sent else response.iter_bytes())
        # A body that ends with its connection has no other sign of being short.
        if self.size not in (None, _size(part)):
            raise httpx.RemoteProtocolError(f"{_size(part)} of {self.size} bytes came")
        return resumes


def fetch_url(url: str, sha256: str, path: Path, config_key: str) -> None:
    if path.is_dir():
        raise UserError(f"{config_key}: {path} is a folder. With `url`, `path` names the file itself.")
    if path.exists() and (found := sha256_file(path)) != sha256:
        raise UserError(
            f"{config_key}: {path} has the SHA-256 {found}, not {sha256}. "
            "Delete it to download it again, or correct `sha256`."
        )
    download = Download(url, sha256)
    try:
        download.to(path)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        refused = isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403)
        way_out = (
            "Give `url` a password or signature that is valid today (records keep none)"
            if refused
            else "Check the address and the network and try again"
        )
        raise UserError(
            f"{config_key}: could not download {download.shown}: {cause(error)}. "
            f"{way_out}, or put a copy at {path}."
        ) from None
    except WrongChecksum as came:
        raise UserError(
            f"{config_key}: what came from {download.shown} has the SHA-256 {came}, not {sha256}. "
            "It was cut off or has changed, and was not kept. Try again, or correct `sha256`."
        ) from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
