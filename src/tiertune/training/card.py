"""The model card. It holds no time or host, so that equal builds have equal cards."""

from importlib.resources import files

import jinja2
import yaml

from tiertune import markdown
from tiertune.files import Json


def model_card(metadata: Json, corpus: Json) -> str:
    is_adapter = metadata["lora_r"] is not None
    header = {
        "library_name": "peft" if is_adapter else "transformers",
        "tags": ["tiertune", metadata["method"]],
    }
    if metadata["model_revision"]:
        header["base_model"] = metadata["model_id"]
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": markdown.text, "code": markdown.code}
    template = environment.from_string(
        files(__package__).joinpath("card.md.jinja").read_text(encoding="utf-8")
    )
    return template.render(header=yaml.safe_dump(header), is_adapter=is_adapter, corpus=corpus, **metadata)
