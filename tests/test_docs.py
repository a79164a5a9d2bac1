"""The manual points only at what exists."""

import ast
import re

import pytest
import typer

from support.project import CHECKOUT
from tiertune.cli.main import app

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("recipes/*/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in links(page):
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert {*CHECKOUT.glob("docs/**/*.md")} <= {path for path, _ in links(CHECKOUT / "README.md")}


def test_every_command_is_listed():
    listed = re.findall(r"^\| (`.*?`) \|", prose(CHECKOUT / "docs/commands.md"), re.MULTILINE)
    names = set(re.findall("`(.*?)`", " ".join(listed))) - {"tiertune"}
    assert names == set(typer.main.get_command(app).commands)


def test_troubleshooting_quotes_real_messages():
    texts = "\n".join(
        node.value
        for file in CHECKOUT.glob("src/tiertune/**/*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    quoted = re.findall(r'^\| "(.*?)"', prose(CHECKOUT / "docs/troubleshooting.md"), re.MULTILINE)
    assert quoted and [words for words in quoted if words not in texts] == []
