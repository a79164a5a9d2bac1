"""Builds a Dockerfile with Apptainer alone, by translating its steps into a definition file.

python envs/build_sif.py DOCKERFILE OUT.sif [--build-arg NAME=VALUE]... [options of `apptainer build`]
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

# Apptainer does not give a build's commands the variables of the base image.
BASE_VARIABLES = 'for file in /.singularity.d/env/10-*.sh; do if [ -f "$file" ]; then . "$file"; fi; done'


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    lines = "\n".join(line for line in dockerfile.splitlines() if not line.lstrip().startswith("#"))
    for line in filter(str.strip, lines.replace("\\\n", "").splitlines()):
        word, rest = line.split(maxsplit=1)
        yield word, rest


def definition(dockerfile: str, given: Mapping[str, str], context: Path) -> str:
    """Apptainer copies every file before it runs any command, which the Dockerfile must allow for."""
    header = ""
    arguments: dict[str, str] = {}
    start: dict[str, str] = {}
    sections = defaultdict(list, post=[BASE_VARIABLES])
    for word, rest in instructions(dockerfile):
        filled = Template(rest).safe_substitute(arguments)
        if word == "ARG":
            name, _, default = rest.partition("=")
            arguments[name] = given.get(name, default)
            sections["post"].append(f"export {name}={shlex.quote(arguments[name])}")
        elif word == "FROM" and not header:
            header = base(filled)
        elif word == "ENV":
            for section in ("post", "environment"):
                sections[section].append(f"export {filled}")
        elif word == "COPY" and not rest.startswith("--"):
            *sources, folder = filled.split()
            for source in sources:
                paths = sorted(context.iterdir()) if source == "." else [context / source]
                sections["files"] += [f'"{path}" "{Path(folder, path.name)}"' for path in paths]
        elif word == "RUN" and not rest.startswith("--"):
            sections["post"].append(f"/bin/sh -c {shlex.quote(rest)}")
        elif word == "WORKDIR":
            sections["post"].append(f"mkdir -p {filled} && cd {filled}")
        elif word == "LABEL":
            sections["labels"] += [label.replace("=", " ", 1) for label in shlex.split(filled)]
        elif word in ("ENTRYPOINT", "CMD"):
            start[word] = shlex.join(json.loads(rest))
        else:
            sys.exit(f"Apptainer cannot build this step: {word} {rest}")
    if unknown := given.keys() - arguments.keys():
        sys.exit(f"The Dockerfile has no ARG {', '.join(sorted(unknown))}.")
    sections["runscript"] = [f"[ $# -gt 0 ] || set -- {start['CMD']}", f'exec {start["ENTRYPOINT"]} "$@"']
    return "\n".join([header, *(f"\n%{name}\n" + "\n".join(lines) for name, lines in sections.items()), ""])


def base(image: str) -> str:
    if Path(image).is_file():
        return f"Bootstrap: localimage\nFrom: {Path(image).absolute()}"
    # Apptainer takes a tag or a digest, and not both.
    return f"Bootstrap: docker\nFrom: {re.sub(r':[^:/@]+@', '@', image)}"


def copy_context(source: Path, context: Path) -> None:
    """What .dockerignore lets in: it bars everything, admits names with `!`, and bars names at any depth."""
    lines = (source / ".dockerignore").read_text(encoding="utf-8").splitlines()
    first, *rules = (line for line in lines if line and not line.startswith("#"))
    if first != "*" or not all(re.fullmatch(r"(!|\*\*/)[\w.-]+", rule) for rule in rules):
        sys.exit(".dockerignore must be `*`, then lines of `!NAME` and `**/NAME`.")
    admitted = {rule.removeprefix("!") for rule in rules if rule.startswith("!")}
    barred = {rule.removeprefix("**/") for rule in rules if rule.startswith("**/")}

    def left_out(folder: str, names: list[str]) -> set[str]:
        return barred | (set(names) - admitted if Path(folder) == source else set())

    shutil.copytree(source, context, ignore=left_out, symlinks=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dockerfile", type=Path)
    parser.add_argument("out")
    parser.add_argument("--build-arg", action="append", default=[])
    arguments, options = parser.parse_known_args()
    given = {name: value for name, _, value in (each.partition("=") for each in arguments.build_arg)}
    with tempfile.TemporaryDirectory() as scratch:
        context, recipe = Path(scratch, "context"), Path(scratch, "image.def")
        copy_context(arguments.dockerfile.absolute().parent, context)
        recipe.write_text(definition(arguments.dockerfile.read_text("utf-8"), given, context), "utf-8")
        # No step needs to fake being root, and the host's fakeroot may not suit the image's C library.
        build = ["apptainer", "build", "--force", "--ignore-fakeroot-command"]
        sys.exit(subprocess.call([*build, *options, arguments.out, recipe]))


if __name__ == "__main__":
    main()
