"""The host's files that jobs need inside a container. Each keeps its path, which the records hold."""

import csv
import glob
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tiertune.chain.project import RESULTS, SCRATCH
from tiertune.config import Config
from tiertune.config.data import DOWNLOADS, before_wildcards
from tiertune.errors import UserError
from tiertune.jobs.production import ProductionModel

_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE")
_WANDB_FOLDERS = ("WANDB_DIR", "WANDB_ARTIFACT_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_MANY_LINKS = 10


def host_variables() -> dict[str, str]:
    """With these, `~`, the model cache and W&B's folders mean inside what they mean outside."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    caches = {"HF_HOME": str(default)} | {
        name: os.environ[name] for name in (*_CACHE_VARIABLES, *_WANDB_FOLDERS) if os.environ.get(name)
    }
    return {"HOME": str(Path.home())} | {name: str(_plain(path)) for name, path in caches.items()}


def mount_options(config: Config | None, also_read: Iterable[Path] = ()) -> list[str]:
    """`--mount` options, which Apptainer, Docker and Podman spell alike. Outside data is read-only."""
    caches = [Path(path) for name, path in host_variables().items() if name != "HOME"]
    caches += _download_folders(config) if config else []
    for cache in caches:
        cache.mkdir(parents=True, exist_ok=True)
    written = [Path.cwd(), *(path for path in (RESULTS, SCRATCH, DOWNLOADS) if path.exists()), *caches]
    settings = config.model_dump(mode="json") if config else {}
    read = [path for text in _strings(settings) for path in _named_by(text)]
    read += [*_read_by_evaluation(config), *_image_folders(config), *_checks(config)] if config else []
    read += also_read

    writable = {stop: False for path in read for stop in _stops(path)}
    writable |= {stop: True for path in written for stop in _stops(path)}
    options = []
    for path in sorted(writable):
        covered = any(above in writable and writable[above] >= writable[path] for above in path.parents)
        if not covered:
            fields = ["type=bind", f"source={path.resolve()}", f"destination={path}"]
            options += ["--mount", _csv(fields if writable[path] else [*fields, "readonly"])]
    return options


def credentials() -> Iterator[Path]:
    """The certificates that the environment names, and the token of W&B's single sign-on."""
    values = (os.environ.get(name, "") for name in (*CERTIFICATES, "WANDB_IDENTITY_TOKEN_FILE"))
    for path in (Path(text) for value in values for text in value.split(os.pathsep) if os.path.exists(text)):  # noqa: PTH110
        yield path
        # A system's folder of certificates is hundreds of links into a few others.
        targets = {link.resolve() for link in path.glob("*") if link.is_symlink() and link.exists()}
        in_folder = Counter(target.parent for target in targets)
        yield from (target.parent if in_folder[target.parent] > _MANY_LINKS else target for target in targets)


def _download_folders(config: Config) -> list[Path]:
    places = (place for source in config.data.sources_and_benchmarks.values() for place in source.locations)
    awaited = (place.local_path for place in places if place.url)
    return [path.parent for path in awaited if path and not path.exists()]


def _image_folders(config: Config) -> Iterator[Path]:
    for source in config.data.sources_and_benchmarks.values():
        start = before_wildcards(source.local_path or DOWNLOADS)
        for folder in source.image_folders:
            yield from _named_by(str((start if start.is_dir() else start.parent) / folder))


def _checks(config: Config) -> Iterator[Path]:
    for generation in config.data.generations:
        yield from _named_by(str(check[0])) if (check := generation.check_function) else ()


def _read_by_evaluation(config: Config) -> list[Path]:
    """What the config names only in part, or only through the records of the production model."""
    paths = [path for path, _ in config.evaluation.metric_functions.values()]
    with suppress(UserError):  # The evaluation says what is wrong, and training can do without it.
        production = ProductionModel.named_in(config)
        paths += production.places() if production else []
    return [found for path in paths for found in _named_by(str(path))]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _named_by(text: str) -> Iterator[Path]:
    """What a value of the config names on this disk, if it is a path or a glob, and the links in there."""
    fixed, rest = Path(os.path.expanduser(text)), Path()  # noqa: PTH111 (Path's raises on an unknown ~user)
    while not os.path.exists(fixed) and glob.has_magic(str(fixed)):  # noqa: PTH110 (Path's raises on long text)
        fixed, rest = fixed.parent, fixed.name / rest
    if not text or not os.path.exists(fixed) or fixed == Path("/"):  # noqa: PTH110
        return
    matches = [fixed] if rest == Path() else [fixed / name for name in _matches(rest, fixed)]
    if matches:
        yield fixed
    for match in matches:
        yield from (path for path in (match, *match.rglob("*")) if path.is_symlink() and path.exists())


def _matches(pattern: Path, root: Path) -> list[str]:
    return glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207 (Path's raises on a stray **)


def _stops(path: Path) -> set[Path]:
    """The path, and each one that its symbolic links lead through."""
    path = _plain(path)
    for link in (*reversed(path.parents), path):
        if link.is_symlink():
            return {path} | _stops(link.parent / link.readlink() / path.relative_to(link))
    return {path}


def _plain(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _csv(fields: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
