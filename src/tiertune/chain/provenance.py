"""The record of a build: an in-toto Statement v1 with a SLSA provenance v1 predicate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.store import FORMAT_VERSION, STATEMENT, STATEMENT_CHECKSUM, Request, checksum_line
from tiertune.config.secrets import split_secrets
from tiertune.files import Json, sha256_file, write_json


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def describe_job(job: Job) -> Json:
    return {"name": job.name, "config": _resolved_config(job), "trial_steps": job.project.trial_steps}


def write_statement(build: Path, whole: Json) -> None:
    write_json(build / STATEMENT, whole)
    (build / STATEMENT_CHECKSUM).write_bytes(checksum_line(sha256_file(build / STATEMENT), STATEMENT))


def statement(
    job: Json,
    request: Request,
    places: Mapping[str, Path],
    outputs: Mapping[str, str],
    stretches: Sequence[Json],
) -> Json:
    """`job` is as `describe_job` gives it.

    `stretches` holds the start time and environment of each process that worked on the build.
    """
    parameters = asdict(request)
    digests = parameters.pop("inputs")
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in outputs.items()],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:tiertune:build:v1",
                "externalParameters": {
                    "format_version": FORMAT_VERSION,
                    "key": request.key,
                    **parameters,
                    **job,
                },
                "internalParameters": {"stretches": list(stretches)},
                "resolvedDependencies": [
                    {"name": role, "uri": _place(role, places).as_posix(), "digest": {"sha256": digest}}
                    for role, digest in digests.items()
                ],
            },
            "runDetails": {
                "builder": {"id": "urn:tiertune:builder"},
                "metadata": {"startedOn": stretches[0]["started"], "finishedOn": timestamp()},
            },
        },
    }


def _place(role: str, places: Mapping[str, Path]) -> Path:
    """An earlier release's request may name a file that is no input today. It lay beside those that are."""
    folder, _, name = role.rpartition("/")
    beside = (path.with_name(name) for other, path in places.items() if other.startswith(f"{folder}/"))
    return places.get(role) or next(beside)


def _resolved_config(job: Job) -> Json:
    """Records travel with a model, so they hold no secret, no other tier, and not where the key is kept."""
    config, _ = split_secrets(job.project.config.model_dump(mode="json", exclude={"signing_key"}))
    names = {link.name.partition(".")[0] for link in (*job.upstream(), job)}
    return config | {"tiers": {name: tier for name, tier in config["tiers"].items() if name in names}}
