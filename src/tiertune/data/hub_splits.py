"""Which files of a Hub dataset make a subset's split. `datasets` decides, from their names and the card."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns
from datasets.utils.metadata import MetadataConfigs
from fsspec.implementations.memory import MemoryFileSystem

from tiertune.config.data import Source
from tiertune.files import Json

_DATA_FILE = re.compile(
    r"\.(jsonl?|ndjson|csv|tsv|parquet|arrow|xlsx|txt)(\.(gz|zst|bz2|xz))?$", re.IGNORECASE
)
_NOT_DATA = re.compile(r"(^|/)(\.|state\.json$|(requirements|LICENSE)\.txt$)|^/")


class NoSuchSplit(Exception):
    """Its text follows the dataset's name in a message."""


def split_files(source: Source, names: Iterable[str], configs: list[Json]) -> list[str]:
    with _as_empty_files(
        name for name in names if _DATA_FILE.search(name) and not _NOT_DATA.search(name)
    ) as root:
        try:
            subset = _subset(source, configs)
            folder, declared = subset.get("data_dir") or ".", subset.get("data_files")
            patterns = sanitize_patterns(declared) if declared else get_data_patterns(_under(root, folder))
        except FileNotFoundError:
            patterns = {}
        except (KeyError, TypeError, ValueError) as error:
            raise NoSuchSplit(
                f"has a card or file names that `datasets` refuses: {str(error)[:200]}"
            ) from None

        def files(split: str) -> list[str]:
            found = set()
            for pattern in patterns.get(split, ()):
                with suppress(FileNotFoundError):
                    found |= set(resolve_pattern(_under(root, f"{folder}/{pattern}"), root))
            return sorted(path.partition(f"{root.removeprefix('memory://')}/")[2] for path in found)

        if wanted := files(source.hub_split):
            return wanted
        if known := ", ".join(filter(files, patterns)):
            raise NoSuchSplit(f"has no split '{source.hub_split}'. `hub_split` may be: {known}.")
        raise NoSuchSplit("has no data files that can be read.")


def _subset(source: Source, configs: list[Json]) -> Json:
    subsets = MetadataConfigs({str(one.get("config_name", "default")): one for one in configs or [{}]})
    name = source.subset or subsets.get_default_config_name()
    if name not in subsets:
        problem = f"has no subset '{name}'" if name else "has several subsets"
        raise NoSuchSplit(f"{problem}. Set `subset` to one of: {', '.join(subsets)}.")
    return dict(subsets[name])


def _under(root: str, pattern: str) -> str:
    """A card is a stranger's text, and `datasets` would follow an address or a chain of them in it."""
    return root + posixpath.normpath(f"/{pattern.lstrip('/')}").replace("::", ":").rstrip("/")


@contextmanager
def _as_empty_files(names: Iterable[str]) -> Iterator[str]:
    """The Hub's one listing then answers every pattern, where `datasets` would ask it for each."""
    memory, root = MemoryFileSystem(), f"memory://{uuid4().hex}"
    memory.mkdir(root)
    try:
        memory.pipe({f"{root}/{name}": b"" for name in names})
        yield root
    finally:
        memory.rm(root, recursive=True)
