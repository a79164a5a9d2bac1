"""Model cards, from templates that escape a user's text with the filters `text` and `code`."""

from importlib.resources.abc import Traversable

import jinja2
import yaml

from tiertune import markdown
from tiertune.files import Json


def render_card(template: Traversable, header: Json, fields: Json) -> str:
    """`header` is what the Hub reads."""
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": markdown.text, "code": markdown.code, "origin": _origin}
    body = environment.from_string(template.read_text(encoding="utf-8")).render(fields)
    return f"---\n{yaml.safe_dump(header)}---\n\n{body}"


def _origin(made: Json, source: str) -> str:
    """Of a source's synthetic rows. A server may run another model than the one asked for."""
    others = made["answered_as"] if made["answered_as"] != [made["teacher"]] else []
    served = f", on a server that answered as {' and '.join(map(markdown.code, others))}" if others else ""
    guards = {"the check": made["check"], "the judge": made["judge"]}
    passed = " and ".join(f"{kind} {markdown.code(name)}" for kind, name in guards.items() if name)
    return (
        f"{markdown.code(made['teacher'])} wrote the rows of {markdown.text(source)}{served}. "
        f"{f'Each passed {passed}' if passed else 'No check or judge looked at what they say'}."
    )
