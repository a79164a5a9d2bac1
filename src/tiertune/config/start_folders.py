"""The settings that a folder's adapter or model was trained with, under a tier's own keys."""

import os
from pathlib import Path

from tiertune.files import Json, read_json

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
METADATA = "training_metadata.json"

_TASKS = {"CAUSAL_LM": "chat", "SEQ_2_SEQ_LM": "seq2seq", "SEQ_CLS": "classification"}
_NO_TIER_SETS = (
    *("rank_pattern", "alpha_pattern", "layers_to_transform", "layer_replication", "exclude_modules"),
    *("lora_bias", "alora_invocation_tokens", "use_qalora"),
)


def holds_adapter(folder: Path) -> bool:
    return os.path.isfile(folder / ADAPTER_CONFIG)  # noqa: PTH113 (Path's raises on long text)


def recorded_settings(folder: Path) -> Json:
    """Empty unless tiertune published the folder."""
    metadata = _read(folder / METADATA) if (folder / METADATA).is_file() else {}
    settings = metadata.get("settings")
    return settings if isinstance(settings, dict) and "format_version" in metadata else {}


def adapter_settings(folder: Path) -> Json:
    """PEFT's file has the last word, but for `target_modules`, where it spells out what was null."""
    config, recorded = _read(folder / ADAPTER_CONFIG), recorded_settings(folder)
    _refuse_unfit(folder, config, recorded.get("method"))
    return (
        {"target_modules": sorted(config["target_modules"])}
        | {key: value for key, value in recorded.items() if key != "trust_remote_code"}
        | {
            "model": _base(folder, config.get("base_model_name_or_path")),
            "revision": config.get("revision"),
            "task": _TASKS[config.get("task_type") or "CAUSAL_LM"],
            "lora_r": config.get("r"),
            "lora_alpha": config.get("lora_alpha"),
            "use_dora": bool(config.get("use_dora")),
            "use_rslora": bool(config.get("use_rslora")),
        }
    )


def _base(folder: Path, named: object) -> str | None:
    """In another project's results, a relative path starts from that project."""
    if not isinstance(named, str) or not named:
        return None
    results = folder.parent.parent
    theirs = os.path.normpath(results.parent / named)
    return theirs if results.name == "results" and os.path.isdir(theirs) else named  # noqa: PTH112


def _refuse_unfit(folder: Path, config: Json, method: object) -> None:
    task = config.get("task_type") or "CAUSAL_LM"
    fits = {
        "peft_type": config.get("peft_type") == "LORA",
        "task_type": isinstance(task, str) and task in _TASKS,
        "target_modules": isinstance(targets := config.get("target_modules"), list)
        and all(isinstance(target, str) for target in targets),
        "bias": config.get("bias", "none") == "none",
        "modules_to_save": task == "SEQ_CLS" or method == "longlora" or not config.get("modules_to_save"),
        **{key: not config.get(key) for key in _NO_TIER_SETS},
    }
    for key in (key for key in fits if not fits[key]):
        raise ValueError(
            f"the adapter in {folder} has `{key}: {config.get(key)}`, which no tier can go on training. "
            "Merge it into its base, and start from that model."
        )
    if not (folder / ADAPTER_WEIGHTS).is_file():
        raise ValueError(f"{folder} has no {ADAPTER_WEIGHTS}. Save the adapter in that format.")


def _read(path: Path) -> Json:
    try:
        return dict(read_json(path))
    except (TypeError, ValueError):
        raise ValueError(f"{path} is not a JSON object. Copy the folder again.") from None
