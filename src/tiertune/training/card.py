"""The model card. It holds no time or host, so that equal builds have equal cards."""

from importlib.resources import files

from tiertune.cards import render_card
from tiertune.files import Json
from tiertune.jobs.licences import Terms

_AUTO_CLASSES = {"chat": "CausalLM", "seq2seq": "Seq2SeqLM", "classification": "SequenceClassification"}


def model_card(metadata: Json, corpus: Json, encoding: Json) -> str:
    is_adapter, terms = metadata["lora_r"] is not None, Terms(**metadata["terms"])
    header = terms.header | {
        "library_name": "peft" if is_adapter else "transformers",
        "tags": ["tiertune", metadata["method"]],
    }
    if metadata["model_revision"]:
        header["base_model"] = metadata["model_id"]
    loading = {"auto_class": _AUTO_CLASSES[metadata["task"]], "encoding": encoding, "is_adapter": is_adapter}
    fields = metadata | loading | {"corpus": corpus, "licences": terms.licences, "terms": terms.in_markdown()}
    return render_card(files(__package__).joinpath("card.md.jinja"), header, fields)
