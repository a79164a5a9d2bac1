"""The model card. It holds no time or host, so that equal builds have equal cards."""

from importlib.resources import files

import jinja2
import yaml

from tiertune import markdown
from tiertune.files import Json

_AUTO_CLASSES = {"chat": "CausalLM", "seq2seq": "Seq2SeqLM", "classification": "SequenceClassification"}


def model_card(metadata: Json, corpus: Json, encoding: Json) -> str:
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
    loading = {"auto_class": _AUTO_CLASSES[metadata["task"]], "encoding": encoding, "is_adapter": is_adapter}
    return template.render(header=yaml.safe_dump(header), corpus=corpus, **loading, **metadata)
