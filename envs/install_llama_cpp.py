"""Installs llama-cpp.lock into a folder, and links the two programs that tiertune runs into another.

python envs/install_llama_cpp.py PREFIX BIN

It needs py-rattler, conda's client as a library. The rest of PREFIX/bin would shadow the system's tools.
"""

import asyncio
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from rattler import Client, RepoDataRecord, install  # type: ignore[import-not-found]
from rattler.package_streaming import download_to_path  # type: ignore[import-not-found]

LOCK = Path(__file__).with_name("llama-cpp.lock")


async def fetch(line: str, folder: Path) -> RepoDataRecord:
    url, digest = line.split("#")
    archive = folder / url.rpartition("/")[2]
    await download_to_path(Client.default_client(), url, archive)
    record = await RepoDataRecord.from_package_archive(archive)
    if record.sha256.hex() != digest:
        sys.exit(f"{url} does not have the SHA-256 that {LOCK.name} gives.")
    return record


async def main(prefix: Path, links: Path) -> None:
    lines = LOCK.read_text(encoding="utf-8").partition("@EXPLICIT")[2].split()
    with tempfile.TemporaryDirectory() as scratch:
        records = [await fetch(line, Path(scratch)) for line in lines]
        await install(records, prefix, cache_dir=Path(scratch, "cache"), show_progress=False)
    for name in ("llama-quantize", "llama-server"):
        (links / name).symlink_to(prefix / "bin" / name)
    subprocess.run([links / "llama-server", "--version"], check=True)


if __name__ == "__main__":
    if platform.machine() == "x86_64":
        asyncio.run(main(*(Path(argument).absolute() for argument in sys.argv[1:])))
    else:
        print(f"{LOCK.name} is for x86-64, so there will be no llama.cpp for `export.quantize`.")
