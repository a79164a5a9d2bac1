"""Fills in what a tier takes from `start_from`, so that a loaded config names every tier's base model."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pydantic import ValidationError

from tiertune.config.descent import TierOutput, expanded, parents_first, within_results
from tiertune.config.start_folders import adapter_settings, holds_adapter, recorded_settings
from tiertune.config.tier import Tier
from tiertune.files import Json

_WHOLE_METHODS = ("full", "lisa")
_OF_THE_ADAPTER = ("task", "problem_type", "lora_r", "lora_alpha", "use_dora", "use_rslora", "target_modules")
"""Another value would make the adapter compute something else."""


@dataclass(frozen=True)
class _Start:
    """A tier may set `defaults` otherwise, and `fixed` only alike. `replaced` overrules what it says."""

    defaults: Json = field(default_factory=dict)
    fixed: Json = field(default_factory=dict)
    replaced: Json = field(default_factory=dict)


def resolve_starts(tiers: Mapping[str, Json]) -> dict[str, Json]:
    """Stops at a tier with a mistake of its own, and leaves out the children that are still to resolve."""
    resolved: dict[str, Json] = {}
    checked: dict[str, Tier] = {}
    for name in parents_first(tiers):
        given = tiers[name]
        key = "start_from" if isinstance(given.get("start_from"), str) and given["start_from"] else "model"
        try:
            start = _start(name, given, checked) if key == "start_from" else _Start()
            resolved[name] = _with_output_spelt(
                start.defaults | start.fixed | given | start.replaced, checked
            )
            checked[name] = Tier.model_validate(resolved[name])
            _refuse_misfit(checked[name], start)
        except ValidationError:
            return {name: tier for name, tier in tiers.items() if not tier.get("start_from")} | resolved
        except ValueError as error:
            raise ValueError(f"tiers.{name}.{key}: {error}") from None
    parents_first(resolved)  # The base that an adapter names may be another tier's output too.
    return {name: resolved[name] for name in tiers}


def _start(name: str, given: Json, earlier: Mapping[str, Tier]) -> _Start:
    text = given["start_from"]
    output = TierOutput(text, "final") if text in earlier else TierOutput.at(text, earlier)
    if output:
        return _from_tier(output, earlier[output.tier], given)
    inside = within_results(text)
    if inside[:1] == ("store",) or inside == (name, "trial"):
        raise ValueError(f"{text} may be replaced or freed. Name a copy of a final/ or merged/ folder.")
    if holds_adapter(expanded(text)):
        return _from_adapter_folder(text, given)
    if not os.path.isfile(expanded(text) / "config.json"):  # noqa: PTH113 (Path's raises on long text)
        raise ValueError(
            f"'{text}' is no tier of this config, and no folder with an adapter_config.json or a "
            "config.json. A model on the Hub goes under `model`."
        )
    return _from_model(text, recorded_settings(expanded(text)), given)


def _from_tier(output: TierOutput, parent: Tier, given: Json) -> _Start:
    settings, adapter = parent.model_dump(mode="json"), parent.has_adapter and output.part == "final"
    named = {"start_from": output.tier if output.part == "final" else output.path}
    if adapter and given.get("method") not in _WHOLE_METHODS:
        _refuse_adalora(parent.method, given, f"Start from {TierOutput(output.tier, 'merged').path}.")
        start = _from_adapter(settings, given)
        if _is_same_model(given.get("model"), parent.model):
            named["model"] = parent.model
        return _Start(start.defaults, start.fixed | _picked(settings, ("model", "revision")), named)
    start = _from_model(TierOutput(output.tier, "merged" if adapter else output.part).path, settings, given)
    return _Start(start.defaults | _picked(settings, ("trust_remote_code",)), {}, start.replaced | named)


def _from_adapter_folder(text: str, given: Json) -> _Start:
    folder, remedy = expanded(text), "Start from its merged model."
    settings, model = adapter_settings(folder), given.get("model")
    if given.get("method") in _WHOLE_METHODS:
        raise ValueError(f"{text} holds an adapter, and `method: {given['method']}` needs a model. {remedy}")
    _refuse_adalora("lora", given, remedy)
    start, base = _from_adapter(settings, given), settings["model"]
    if model is None and base is None:
        raise ValueError(f"the adapter in {text} does not name its base. Set `model`.")
    if model is None or _is_same_model(model, base):
        return _Start(
            start.defaults | _picked(settings, ("revision",)), start.fixed, {"model": model or base}
        )
    # The base may have moved, or be a copy from the Hub. Our own records let `fetch_model` tell by content.
    if base is None or recorded_settings(folder) or _is_folder(model) != _is_folder(base):
        return start
    return _Start(start.defaults, start.fixed | {"model": base})


def _from_adapter(settings: Json, given: Json) -> _Start:
    defaults = _picked(settings, ("method", "chat_template", "trust_remote_code"))
    fixed = _picked(settings, _OF_THE_ADAPTER)
    if "longlora" in (settings.get("method"), given.get("method")):
        fixed["method"] = settings.get("method", "lora")
        fixed |= _picked(settings, ("max_seq_length",))  # It decides how far positions are scaled.
    return _Start(defaults, fixed)


def _from_model(path: str, settings: Json, given: Json) -> _Start:
    """`model` may still name what the start was itself made from, as when tiers share a YAML anchor."""
    model = given.get("model")
    if model is not None and not any(_is_same_model(model, one) for one in (path, settings.get("model"))):
        raise ValueError(f"{path} is a whole model, so `model: {model}` would not be used. Leave it out.")
    defaults = _picked(settings, ("task",) if "task" in given else ("task", "problem_type"))
    return _Start(defaults, {}, {"model": path, "revision": None})


def _with_output_spelt(tier: Json, earlier: Mapping[str, Tier]) -> Json:
    output = TierOutput.at(tier.get("model"), earlier)
    if output is None:
        return tier
    if output.part == "final" and earlier[output.tier].has_adapter:
        raise ValueError(f"{output.path} holds an adapter and no model. Set `start_from: {output.tier}`.")
    return tier | {"model": output.path}


def _refuse_adalora(method: str, given: Json, remedy: str) -> None:
    if "adalora" in (method, given.get("method")):
        raise ValueError(f"AdaLoRA changes the ranks, so it shares no adapter with another tier. {remedy}")


def _refuse_misfit(tier: Tier, start: _Start) -> None:
    for key, value in start.fixed.items():
        own = getattr(tier, key)
        if _comparable(key, own) != _comparable(key, value):
            what = {"model": "the base ", "lora_r": "the rank "}.get(key, "")
            raise ValueError(
                f"the adapter of {tier.start_from} has {what}`{key}: {_shown(value)}`, and "
                f"this tier has `{_shown(own)}`. Leave `{key}` out, or start from the merged model."
            )


def _comparable(key: str, value: object) -> object:
    null_is = {"problem_type": "single_label", "revision": "main"}
    return set(value) if isinstance(value, list) else value or null_is.get(key)


def _shown(value: object) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _picked(settings: Json, keys: Collection[str]) -> Json:
    return {key: settings[key] for key in keys if key in settings}


def _is_folder(model: object) -> bool:
    return os.path.isdir(expanded(str(model)))  # noqa: PTH112 (Path's raises on long text)


def _is_same_model(one: object, other: object) -> bool:
    if not isinstance(one, str) or not isinstance(other, str) or "\0" in one + other:
        return False
    return os.path.realpath(expanded(one)) == os.path.realpath(expanded(other))
