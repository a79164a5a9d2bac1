"""A sealed folder can be checked on its own: it holds a build, every statement behind it, and checksums."""

import re
import shutil
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from tiertune.chain.project import STORE
from tiertune.chain.signing import BUNDLE_SUFFIX, sign
from tiertune.chain.store import Statement, checksum_line, subjects
from tiertune.files import files_under, sha256_file

CHECKSUMS = "SHA256SUMS"
PROVENANCE = "provenance"
BUNDLE = f"{PROVENANCE}/signed{BUNDLE_SUFFIX}"
INHERITED = "inherited/"
"""In a build: the statements that came with a sealed folder that it read. Every later seal holds them too."""


def seal(build: Path, statements: Mapping[str, Path], signing_key: Path | None, folder: Path) -> None:
    recorded = subjects(build)
    sources = {name: build / name for name in recorded}
    sources |= {f"{PROVENANCE}/{label}.json": path for label, path in statements.items()}
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    if signing_key:
        (folder / BUNDLE).write_bytes(sign(statements.values(), signing_key))
    digests = {name: recorded.get(name) or sha256_file(path) for name, path in files_under(folder).items()}
    (folder / CHECKSUMS).write_bytes(b"".join(checksum_line(digests[name], name) for name in digests))


def inherited_label(label: str, digest: str) -> str:
    """Last week's model has the labels of this week's."""
    return label if is_inherited(label) else f"{label}@{digest[:12]}"


def is_inherited(label: str) -> bool:
    return "@" in label


def inherited_records(build: Path, names: Iterable[str]) -> dict[str, Path]:
    """Those of a build's files that are inherited statements, by label."""
    return {Path(name).stem: build / name for name in names if name.startswith(INHERITED)}


def head_of(statements: Mapping[str, Statement], files: Set[tuple[str, str]]) -> str:
    """The label of the statement that accounts for most of a sealed folder's names and digests.

    A parent's is never the one, or its files could pass for the child's under the child's signature.
    """
    earlier = {digest for one in statements.values() for digest in one.request.inputs.values()}

    def fit(label: str) -> tuple[bool, int, int]:
        one = statements[label]
        is_last = one.digest not in earlier and not is_inherited(label)
        return is_last, len(one.subjects.items() & files), -len(one.subjects)

    return max(statements, key=fit)


def is_sealed(folder: Path) -> bool:
    return (folder / CHECKSUMS).is_file() or (folder / PROVENANCE).is_dir()


def sealed_folders(results: Path) -> list[Path]:
    """Hidden folders are drafts that a kill has left."""
    folders = (path for path in results.glob("*/[!.]*") if path.parent.name != STORE.name)
    return sorted(filter(is_sealed, folders))


def statement_files(folder: Path) -> list[Path]:
    return sorted((folder / PROVENANCE).glob("*.json"))


def read_checksums(folder: Path) -> dict[str, str]:
    """The well-formed lines of a folder's `SHA256SUMS`."""
    path = folder / CHECKSUMS
    text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
    return {name: digest for digest, name in re.findall(r"^([0-9a-f]{64})  (.+)$", text, re.MULTILINE)}
