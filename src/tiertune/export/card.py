"""The model card of a merged model."""

import yaml

from tiertune import markdown
from tiertune.config import Tier
from tiertune.export.checking import Agreement

_SOURCE = {
    "qlora": "the adapter added to the NF4 values of the base weights, which it was trained against",
    "lora": "the adapter added to the base weights",
    "adalora": "the adapter added to the base weights",
    "full": "the trained weights",
    "lisa": "the trained weights",
}


def model_card(title: str, tier: Tier, hub_id: str | None, agreement: Agreement) -> str:
    metadata = {"library_name": "transformers", "tags": ["tiertune"]}
    if hub_id:
        metadata |= {"base_model": hub_id, "base_model_relation": "finetune"}
    base = markdown.text(hub_id or "a local model")
    return f"""---
{yaml.safe_dump(metadata)}---

# {markdown.text(title)}

A standalone fine-tune of {base}, made with `method: {tier.method}`. It holds
{_SOURCE[tier.method]}, stored in {agreement.stored_in}.
Tensors that training did not touch are the base model's, byte for byte.

Reloaded from these files, it differs from the trained model by a mean KL divergence of
{agreement.mean_divergence:.2g} over {agreement.positions} positions (tolerance {agreement.tolerance:g}).

`provenance/` records the data, settings and software behind it, and `sha256sum -c SHA256SUMS` checks the
files. The model card in the tier's `final/` gives the data's licences and the model's limits. Those, and
the base model's licence, apply here too.
"""
