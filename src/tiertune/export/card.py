"""The model card of a merged model."""

from importlib.resources import files

from tiertune.cards import render_card
from tiertune.config import Tier
from tiertune.export.checking import Agreement
from tiertune.files import Json
from tiertune.jobs.licences import Terms

_SOURCE = {
    "qlora": "the adapter added to the NF4 values of the base weights, which it was trained against",
    "lora": "the adapter added to the base weights",
    "adalora": "the adapter added to the base weights",
    "longlora": "the adapter added to the base weights, with its embeddings, norms and positions",
    "full": "the trained weights",
    "lisa": "the trained weights",
}


def model_card(
    title: str,
    tier: Tier,
    hub_id: str | None,
    agreement: Agreement,
    stated: Json,
    *,
    saw_images: bool = False,
) -> str:
    """`stated` holds the `terms` and `intended_use` that the tier was published with."""
    terms = Terms(**stated["terms"])
    header = terms.header | {"library_name": "transformers", "tags": ["tiertune"]}
    if hub_id:
        header |= {"base_model": hub_id, "base_model_relation": "finetune"}
    fields = {
        "title": title,
        "base": hub_id or "a local model",
        "method": tier.method,
        "holds": _SOURCE[tier.method],
        "agreement": agreement,
        "saw_images": saw_images,
        "intended_use": stated["intended_use"],
        "terms": terms.in_markdown(),
    }
    return render_card(files(__package__).joinpath("card.md.jinja"), header, fields)
