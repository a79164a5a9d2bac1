"""Writes docs/config.md from the fields themselves."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tiertune.config.root import Config
from tiertune.config.section import Section

_INTRODUCTION = """\
# Config

Every key of `config.yaml`. Only a source's location and a tier's `model` are required, and an unknown key
is an error. Paths are relative to the project folder. A `--configfile` replaces `config.yaml`; it is not
merged over it. It may be 1 MiB long, 32 levels deep, and 2 MiB with its aliases written out.

`tiertune init` points the config at `config.schema.json`, which gives completion in editors that use the YAML
language server. After an upgrade, renew it with `tiertune schema > config.schema.json`.

`HF_TOKEN` and `LOG_LEVEL` come from the environment, or else from `.env` in the project folder.

<!-- Written by `python -m tiertune.config.reference`. Edit the fields' descriptions, not this page. -->
"""


def reference() -> str:
    return "\n".join([_INTRODUCTION, *_tables(Config, "", set())])


def _tables(section: type[Section], path: str, shown: set[type[Section]]) -> Iterator[str]:
    shown.add(section)
    fields = dict(sorted(section.model_fields.items(), key=lambda item: not item[1].is_required()))
    rows = [f"| `{name}` | {_default(field)} | {_meaning(field)} |\n" for name, field in fields.items()]
    title = f"`{path}`" if path else "Top level"
    yield f"## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
    for name, field in section.model_fields.items():
        for inner in _sections(field.annotation):
            if inner not in shown:
                suffix = {dict: ".NAME", list: "[]"}.get(get_origin(field.annotation), "")  # type: ignore[arg-type]
                yield from _tables(inner, f"{path}.{name}{suffix}".lstrip("."), shown)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or isinstance(field.default, Section):
        return ""
    is_word = isinstance(field.default, str) and field.default
    return f"`{field.default if is_word else json.dumps(field.default)}`"


def _meaning(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
    return f"{field.description or 'See below.'}{listed}".replace("<", "&lt;")


def _sections(annotation: Any) -> Iterator[type[Section]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


if __name__ == "__main__":
    print(reference(), end="")
