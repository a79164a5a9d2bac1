"""Unpacks a zip that anyone may have handled, and names what is in it but is no plain file of a folder."""

import lzma
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

from tiertune.audit.findings import Findings
from tiertune.audit.results_folder import shown
from tiertune.chain.seals import CHECKSUMS
from tiertune.errors import UserError

_LARGEST_BYTES = 2**30
_END_RECORD, _END_RECORD_BYTES = b"PK\x05\x06", 22
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError),
    *(NotImplementedError, RuntimeError, ValueError),  # An unknown method, a password, a broken name.
)


def unpack(path: Path, folder: Path, findings: Findings) -> Path | None:
    """Returns the folder of its files, which a second zipping may have put one deeper."""
    try:
        archive = zipfile.ZipFile(path)
    except _UNREADABLE:
        findings.fault(folder, "is cut off, damaged, or not a zip")
        return None
    with archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > _LARGEST_BYTES:
            raise UserError(f"{shown(path)} is too large for a bundle. Unzip it, and verify the folder.")
        if min((entry.header_offset for entry in entries), default=0) or not _ends_with_its_index(path):
            findings.fault(folder, "has bytes before or after its files, which no record covers")
        for entry in entries:
            _unpack_entry(archive, entry, folder, findings)
    tops = sorted(checksums.parent for checksums in folder.glob(f"*/{CHECKSUMS}"))
    return folder if (folder / CHECKSUMS).exists() or not tops else tops[0]


def _ends_with_its_index(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-_END_RECORD_BYTES, 2)
        return file.read().startswith(_END_RECORD)


def _unpack_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path, findings: Findings) -> None:
    name = Path(entry.filename.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(entry.external_attr >> 16):
        findings.fault(folder, f"holds {entry.filename}, which is a link or lies outside it")
    elif entry.filename.endswith(("/", "\\")) and not entry.file_size:
        return
    elif name.parts and (folder / name).is_file():
        findings.fault(folder / name, "is in the zip twice")
    else:
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as packed, (folder / name).open("wb") as file:
                shutil.copyfileobj(packed, file)
        except (*_UNREADABLE, OSError) as error:
            findings.fault(
                folder / name, f"cannot be unpacked ({getattr(error, 'strerror', None) or 'it is damaged'})"
            )
