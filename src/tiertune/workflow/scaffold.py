"""The files of a new project folder."""

import re
from pathlib import Path

from tiertune import SNAKEFILE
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
    """Returns the files written. If one would replace the user's own work, none is."""
    if recipe not in recipes():
        raise UserError(f"There is no recipe '{recipe}'. The recipes are: {', '.join(recipes())}.")
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise UserError(f"{blocker} is a file. Give `tiertune init` a folder.")
    is_checkout = folder.resolve() == _SHIPPED
    contents = {folder / name: content for name, content in _contents(recipes()[recipe]).items()}
    if is_checkout:
        del contents[folder / "Snakefile"]
    if not (folder / ".gitignore").exists():
        contents[folder / ".gitignore"] = _IGNORED.encode()

    config = folder / "config.yaml"
    new = {path: content for path, content in contents.items() if _read(path) != content}
    edited = [path for path in new if path.exists()]
    if config in edited and _read(config) in map(_read, recipes().values()):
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


def _contents(recipe: Path) -> dict[str, bytes]:
    """The config, the Snakefile, the profiles, and each folder of recipes/ that the config names."""
    config = recipe.read_bytes()
    contents = {"config.yaml": config, "Snakefile": _SHORT_SNAKEFILE.encode()}
    for shipped in ("profiles", *sorted(set(re.findall(r"\brecipes/[\w-]+(?![\w.-])", config.decode())))):
        files = files_under(_SHIPPED / shipped).items()
        contents |= {
            f"{shipped}/{name}": path.read_bytes() for name, path in files if "__pycache__" not in name
        }
    return contents


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
