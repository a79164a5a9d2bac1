"""`tiertune predict` in a project: which models answer, with which settings, and by which sources."""

from math import inf
from pathlib import Path

from tiertune.chain.project import Project
from tiertune.config.cascade import CASCADE
from tiertune.config.evaluation import Evaluation
from tiertune.errors import UserError
from tiertune.files import Json, read_json, sha256_file, sha256_json
from tiertune.jobs.cascade import THRESHOLDS, Certify
from tiertune.serving.predicting import Step, predict_file, record_path
from tiertune.serving.predictor import Predictor
from tiertune.serving.published import Published, sources_of
from tiertune.serving.reading import InputFile


def predict(
    project: Project,
    file: InputFile,
    out: Path,
    *,
    tier: str,
    source: str | None,
    max_new_tokens: int | None,
    batch_size: int | None,
) -> Json:
    """Returns the record of the run."""
    if out.is_dir() or file.path.resolve() in (out.resolve(), record_path(out).resolve()):
        raise UserError(f"--out {out} is a folder, or would replace the input. Name a new file.")
    config, facts = project.config, Json()
    if tier == CASCADE and CASCADE not in config.tiers:
        if max_new_tokens:
            raise UserError("The cascade answers as it was certified. Leave --max-new-tokens out.")
        steps, facts = _cascade(Certify(project), batch_size)
    else:
        limit = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
        settings = config.evaluation.model_copy(update=limit)
        steps = [Step(Predictor(Published.of(project, tier), settings, batch_size))]

    models = [step.predictor.published for step in steps]
    asked = file.ask(sources_of(models, source, config.data.sources), models[0].identifiers)
    read = {"path": str(file.path), "sha256": sha256_file(file.path)}
    if images := [name for each in asked.questions for name in (each.content or {}).get("images", ())]:
        read["images_sha256"] = sha256_json(images)
    how = {"sources": asked.sources, "identifiers": models[0].identifiers, **file.options}
    return predict_file(asked.questions, steps, out, {"input": read | how} | facts)


def _cascade(job: Certify, batch_size: int | None) -> tuple[list[Step], Json]:
    path, tiers = job.published()[THRESHOLDS], job.tier_names
    build_it = f"Run `snakemake --cores 1 {path}`."
    if not path.is_file():
        raise UserError(f"{path} is missing. {build_it}")
    if (digest := sha256_file(path)) != job.receipt.files.get(str(path)):
        raise UserError(f"{path} was altered, so its thresholds are not certified. {build_it}")
    stored = read_json(path)
    wanted = (tiers, job.cascade.max_error, job.cascade.confidence)
    if ([tier["name"] for tier in stored["tiers"]], stored["max_error"], stored["confidence"]) != wanted:
        raise UserError(f"{path} was made for another `cascade` than the config now has. {build_it}")

    settings, steps = Evaluation.model_validate(stored["answering"]), []
    for tier in stored["tiers"]:
        published = Published.of(job.project, tier["name"])
        if published.digest != tier["sha256"]:
            raise UserError(
                f"{path} belongs to another model than the one now in {published.path}. {build_it}"
            )
        threshold = inf if tier["threshold"] is None else tier["threshold"]
        steps.append(Step(Predictor(published, settings, batch_size), threshold))
    if not stored["certified"]:
        raise UserError(f"The cascade is not certified, so it answers nothing. {stored['reason']}")
    bound = {key: stored[key] for key in ("max_error", "confidence")}
    return steps, {CASCADE: {"path": str(path), "sha256": digest, **bound}}
