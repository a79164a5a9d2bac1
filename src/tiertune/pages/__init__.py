"""The look that every HTML report shares. A page is one file that asks for nothing and escapes every value.

A package keeps its templates in `templates/`. They extend `page.html.jinja`, and may import
`shared.html.jinja`.
"""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


@dataclass(frozen=True)
class Tab:
    """`href` is None on the page itself. A `later` page is made after this one, so it may not exist yet."""

    title: str
    href: str | None
    later: bool


def render(
    package: str,
    template: str,
    values: Mapping[str, object],
    *,
    folder: str,
    tiers: Sequence[str] = (),
    filters: Mapping[str, Callable[..., object]] | None = None,
    script: str | None = None,
) -> str:
    """`folder` is the page's place under `results/`, and `tiers` are those whose reports exist by then.

    `script` names a file among the templates. The page's policy lets nothing else run.
    """
    environment = _environment(package, *(filters or {}).items())
    assert environment.loader
    code = environment.loader.get_source(environment, script)[0] if script else ""
    return environment.get_template(template).render(
        values,
        tabs=list(_tabs(folder, tiers)),
        script=Markup(code),
        script_digest=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    )


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def share(part: float, whole: float = 1) -> str:
    return f"{part / (whole or 1):.1%}"


@cache
def _environment(package: str, *filters: tuple[str, Callable[..., object]]) -> Environment:
    """It keeps the templates that it has compiled, which is most of the work of a small page."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader(__name__)])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"commas": "{:,}".format, "counted": counted, "share": share, **dict(filters)}
    return environment


def _tabs(here: str, tiers: Sequence[str]) -> Iterator[Tab]:
    titles = {"data": "Data", **{f"{tier}/eval": tier for tier in tiers}}
    if here:
        titles.setdefault(here, here.capitalize())
    up = "../" * len(PurePosixPath(here).parts)
    for folder, title in (titles | {"": "All tiers"}).items():
        href = None if folder == here else up + PurePosixPath(folder, "report.html").as_posix()
        yield Tab(title, href, later=bool(href and not folder))
