"""Which files a source's `path` stands for, and what they are called in the records."""

import os
from collections import deque
from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path

from tiertune.chain.pins import LOCK_FILE
from tiertune.chain.project import RESULTS
from tiertune.config.data import DOWNLOADS, before_wildcards
from tiertune.config.schema import SCHEMA_FILE
from tiertune.errors import UserError
from tiertune.jobs.forgotten import FORGOTTEN

_ABOUT_THE_DATA = ("license", "licence", "sha256sums", "thumbs", "desktop")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")
_PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
"""Rows name these."""
_OURS_AT_THE_ROOT = (LOCK_FILE, *map(Path, (SCHEMA_FILE, "Snakefile", "gpu-check.md", "recipes/starter")))
_CONFIGS_AND_IMAGES = (".yaml", ".yml", ".sif")


def source_files(path: Path, config_key: str) -> dict[str, Path]:
    """By name. Names leave out an absolute path's folders, so that moving the data changes no corpus."""
    start = before_wildcards(path)
    search = _Search(start, config_key)
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = search.files_in(path)
    else:
        matches = (match for match in search.matches(path) if search.may_be_data(match))
        files = [file for match in matches for file in search.files_in(match)]
    if not files:
        problem = "does not exist" if start == path and not path.exists() else "holds no data file"
        raise UserError(f"{config_key}: {path} {problem}. Paths start from {Path.cwd()}.")
    root = (start.parent if start.is_file() else start) if path.is_absolute() else Path()
    return dict(sorted((file.relative_to(root).as_posix(), file) for file in files))


class _Search:
    """Looks for data below `start`. It follows links, and passes over what tiertune itself writes."""

    def __init__(self, start: Path, config_key: str) -> None:
        self._start, self._config_key = start, config_key
        self._from_root = Path.cwd().is_relative_to(start.resolve())
        ours = (RESULTS, DOWNLOADS, FORGOTTEN, *(_OURS_AT_THE_ROOT if self._from_root else ()))
        # A path that names one of our folders means it.
        self._ours = [path for path in map(Path.resolve, ours) if not start.resolve().is_relative_to(path)]

    def may_be_data(self, path: Path) -> bool:
        if any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(self._start).parts):
            return False
        stem, suffix = path.stem.lower(), path.suffix.lower()
        is_note = stem == "readme" or (stem in _ABOUT_THE_DATA and suffix not in _TABLES)
        if suffix in _PICTURES and not path.is_dir():
            return False
        if (is_note or (self._from_root and suffix in _CONFIGS_AND_IMAGES)) and not path.is_dir():
            return False
        return not any(map(Path(os.path.realpath(path)).is_relative_to, self._ours))

    def matches(self, pattern: Path) -> Iterator[Path]:
        """`glob` would follow a loop of links under `**` round and round."""
        cut = pattern.parts.index("**") if "**" in pattern.parts else len(pattern.parts)
        above, below = pattern.parts[:cut], pattern.parts[cut + 1 :]
        for match in map(Path, glob(str(Path(*above)))):  # noqa: PTH207 (Path.glob takes no absolute pattern)
            if not below:
                yield match
            elif match.is_dir():
                for folder, _ in self._walk(match):
                    yield from self.matches(Path(escape(str(folder)), *below))

    def files_in(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [self._existing(path)]
        files = [self._existing(file) for _, found in self._walk(path) for file in found]
        saved = sorted({file.parent for file in files if file.suffix == ".arrow"})
        if (path / "dataset_dict.json").exists() and len(saved) > 1:
            raise UserError(
                f"{self._config_key}: {path} holds several splits. "
                f"Give each its own source: {', '.join(map(str, saved))}."
            )
        if (path / "dataset_dict.json").exists() or (saved and (path / "state.json").exists()):
            # `Dataset.map` leaves its cache-*.arrow files beside the data.
            return [file for file in files if file.suffix == ".arrow" and not file.name.startswith("cache-")]
        return files

    def _walk(self, top: Path) -> Iterator[tuple[Path, list[Path]]]:
        """Each folder once, with its files. Links wait, so that a folder goes by its own name if it can."""
        waiting, seen = deque([top]), set(top.resolve().parents)
        while waiting:
            folder = waiting.popleft()
            if folder.resolve() in seen:
                continue
            seen.add(folder.resolve())
            try:
                entries = sorted(filter(self.may_be_data, folder.iterdir()))
            except OSError as error:
                raise UserError(f"{self._config_key}: cannot list {folder}: {error.strerror}.") from None
            for entry in entries:
                # A link to nothing without an extension may stand for a folder on a disk that is not there.
                if (entry if entry.suffix else self._existing(entry)).is_dir():
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(entry)
            yield folder, [entry for entry in entries if entry.is_file() or not entry.exists()]

    def _existing(self, path: Path) -> Path:
        if not path.exists():
            raise UserError(f"{self._config_key}: {path} is a link to nothing. Mend or remove it.")
        return path
