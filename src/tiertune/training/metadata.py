"""`training_metadata.json`: OncoAgent's audit keys, each holding what was really used, and our own."""

from datetime import timedelta
from pathlib import Path

from tiertune.config import Config
from tiertune.config.tokens import Tokens
from tiertune.files import Json, read_json, write_json


def training_metadata(
    config: Config,
    tier_name: str,
    *,
    base: Json,
    start: Json | None,
    run: Json,
    tokens: Json,
    continues: Json | None,
) -> Json:
    tier = config.tiers[tier_name]
    # A stored run is reused under any name of its model, and any settings that give its tokens.
    now = tier.model_dump(mode="json", include={"model", "start_from", "teacher", *Tokens.model_fields})
    return {
        "format_version": 1,
        "project": config.project,
        "intended_use": config.intended_use,
        "model_id": base["id"],
        "model_revision": base["revision"],
        "tier": tier_name,
        "task": tier.task,
        "objective": tier.objective,
        "started_from": start,
        "teacher": tier.teacher,
        "sources": [name for name in config.data.sources if name in (tier.sources or [name])],
        "method": tier.method,
        "lora_r": tier.lora_r if tier.has_adapter else None,
        "lora_alpha": tier.lora_alpha if tier.has_adapter else None,
        "max_seq_length": tier.max_seq_length,
        "effective_batch_size": tier.examples_per_step,
        "learning_rate": tier.learning_rate,
        "seed": config.seed,
        "eval_samples": tokens["eval"]["rows"],
        "duration_human": str(timedelta(seconds=round(run["duration_seconds"]))),
        **{key: value for key, value in run.items() if key != "format_version"},
        "continued_from": continues,
        "settings": run["settings"] | now | {"revision": base["revision"]},
        "tokens": tokens,
    }


def name_base_model(folder: Path, base: Json) -> None:
    """Point an adapter at its base as the config names it, which PEFT then loads at the pinned commit."""
    path = folder / "adapter_config.json"
    if path.exists():
        write_json(
            path, read_json(path) | {"base_model_name_or_path": base["id"], "revision": base["revision"]}
        )
