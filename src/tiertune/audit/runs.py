"""Every finished training run in the store, with the settings that set it apart and its scores."""

from contextlib import suppress

from pydantic_core import to_jsonable_python

from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.differences import differences
from tiertune.chain.seals import PROVENANCE
from tiertune.chain.store import Damaged, Statement
from tiertune.config import Tier
from tiertune.config.unkeyed import UNKEYED
from tiertune.files import Json, read_json, sha256_json
from tiertune.jobs.models import TRIAL


def list_runs(results: ResultsFolder) -> list[Json]:
    """Oldest first. Scores are those of the run's latest report."""
    reports = {_build_behind(one, "train"): one for one in _statements(results, "evaluate")}
    trained = _statements(results, "train")
    published = _published(results)
    settings = [_settings(one) for one in trained]
    varied = sorted({key for own in settings for key in differences(settings[0], own)})
    runs = []
    for run, own in zip(trained, settings, strict=True):
        folder = run.request.folder
        runs.append(
            {
                "path": shown(results.locate(folder)),
                "tier": run.name,
                "finished": run.finished,
                "published": published.get(run.request.key, []),
                "settings": {key: _at(own, key) for key in varied},
                "train_loss": read_json(results.checked(run, "run.json"))["final_metrics"]["train_loss"],
                "scores": _scores(results, reports[folder.name]) if folder.name in reports else None,
            }
        )
    return runs


def _statements(results: ResultsFolder, stage: str) -> list[Statement]:
    found = (Statement.of_build(build) for build in results.builds(stage))
    return sorted(found, key=lambda statement: statement.finished)


def _build_behind(statement: Statement, stage: str) -> str:
    return next(path.parent.name for role, path in statement.places.items() if role == f"{stage}/run.json")


def _published(results: ResultsFolder) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for kind, suffix in (("final", ""), ("trial", TRIAL)):
        for folder in sorted(results.path.glob(f"*/{kind}")):
            with suppress(Damaged, OSError):
                record = Statement.read(folder / PROVENANCE / f"train.{folder.parent.name}{suffix}.json")
                folders.setdefault(record.request.key, []).append(shown(folder))
    return folders


def _settings(run: Statement) -> Json:
    """A setting that is newer than the record had its default."""
    defaults = {
        key: to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in Tier.model_fields.items()
        if not field.is_required()
    }
    defaults |= {
        key: value for section in UNKEYED.values() for key, value in section.items() if key in defaults
    }
    tier: Json = defaults | run.config["tiers"][run.name.removesuffix(TRIAL)]
    examples = {
        role: digest for role, digest in run.request.inputs.items() if role.startswith("encode/train/")
    }
    capped = {"max_steps": run.trial_steps} if run.name.endswith(TRIAL) else {}
    return tier | capped | {"seed": run.config["seed"], "examples_digest": sha256_json(examples)[:6]}


def _at(settings: Json, dotted: str) -> object:
    value: object = settings
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _scores(results: ResultsFolder, statement: Statement) -> Json:
    report = read_json(results.checked(statement, "report.json"))
    return {
        "tuned": report["tuned"],
        "base": report["base"],
        "main_metric": report["verdict_metric"],
        "decision": report.get("decision"),
        "eval_rows": report["rows"]["scored"],
        "eval_set": statement.request.inputs["curate/eval.jsonl"][:6],
    }
