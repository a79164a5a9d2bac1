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
    environment.filters |= {"text": markdown.text, "code": markdown.code}
    body = environment.from_string(template.read_text(encoding="utf-8")).render(fields)
    return f"---\n{yaml.safe_dump(header)}---\n\n{body}"
