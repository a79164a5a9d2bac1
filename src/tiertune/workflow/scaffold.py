"""The files of a new project folder."""

import re
from collections.abc import Sequence
from pathlib import Path

from tiertune import SNAKEFILE
from tiertune.config.schema import MODELINE, SCHEMA_FILE, schema_text
from tiertune.errors import UserError
from tiertune.files import files_under

STARTER = "starter"

_SHIPPED = SNAKEFILE.parent
_SHORT_SNAKEFILE = """\
# Run `snakemake --cores 1 results/tier1/final` here. The settings are in config.yaml.

import tiertune


include: tiertune.SNAKEFILE


rule default:
    default_target: True
    input:
        rules.all.input,
"""
_IGNORED = ".env\n.snakemake/\ndata/\nresults/\n*.sif\n"


def recipes() -> dict[str, Path]:
    others = sorted((_SHIPPED / "recipes").glob("*.yaml"))
    return {STARTER: _SHIPPED / "config.yaml"} | {path.stem: path for path in others}


def write_project(folder: Path, recipe: str) -> list[Path]:
    if recipe not in recipes():
        raise UserError(f"There is no recipe '{recipe}'. The recipes are: {', '.join(recipes())}.")
    config = recipes()[recipe].read_bytes()
    named = set(re.findall(r"\brecipes/[\w-]+(?![\w.-])", config.decode()))
    return write_files(folder, config, sorted(named))


def write_files(folder: Path, settings: bytes, shipped: Sequence[str] = ()) -> list[Path]:
    """`shipped` names folders of recipes/. If a file would replace the user's own work, none is written."""
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise UserError(f"{blocker} is a file. Give `tiertune init` a folder.")
    is_checkout = folder.resolve() == _SHIPPED
    contents = {folder / name: content for name, content in _contents(settings, shipped).items()}
    config, schema = folder / "config.yaml", folder / SCHEMA_FILE
    if is_checkout:
        del contents[folder / "Snakefile"]
    else:
        contents |= {config: MODELINE.encode() + settings, schema: schema_text().encode()}
    if not (folder / ".gitignore").exists():
        contents[folder / ".gitignore"] = _IGNORED.encode()

    new = {path: content for path, content in contents.items() if _read(path) != content}
    edited = [path for path in new if path.exists() and path != schema]
    if config in edited and _is_a_recipe(config):
        edited.remove(config)
    if edited:
        names = ", ".join(map(str, edited))
        raise UserError(f"`tiertune init` would overwrite {names}. Move that away, or give another folder.")

    if is_checkout and config in new and recipes()[STARTER].samefile(config):
        # This is the starter's only copy, and it may hold the user's edits.
        new = {folder / "recipes" / f"{STARTER}.yaml": config.read_bytes()} | new
    for path, content in new.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return list(new)


def _contents(config: bytes, shipped: Sequence[str]) -> dict[str, bytes]:
    contents = {"config.yaml": config, "Snakefile": _SHORT_SNAKEFILE.encode()}
    for top in ("profiles", *shipped):
        files = files_under(_SHIPPED / top).items()
        contents |= {f"{top}/{name}": path.read_bytes() for name, path in files if "__pycache__" not in name}
    return contents


def _is_a_recipe(config: Path) -> bool:
    return (_read(config) or b"").removeprefix(MODELINE.encode()) in map(_read, recipes().values())


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
