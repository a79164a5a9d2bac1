"""Uploading a published result to the Hugging Face Hub."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import httpx
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

from tiertune.chain.leaks import refuse_secrets
from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.chain.provenance import timestamp
from tiertune.chain.publishing import statements_behind
from tiertune.chain.seals import CHECKSUMS, PROVENANCE, read_checksums, statement_files
from tiertune.chain.store import FORMAT_VERSION, PUSHES, Damaged, Statement
from tiertune.errors import UserError
from tiertune.files import write_json
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.models import TierJob
from tiertune.jobs.quantized import GateQuantized
from tiertune.jobs.training import Publish
from tiertune.urls import without_secrets

# Left from an earlier push, these would be loaded in place of the new weights, or be taken for their record.
_REPLACED = (
    "model*.safetensors*",
    "adapter_model.*",
    "adapter_config.json",
    "positions.json",
    f"{PROVENANCE}/*",
)


@dataclass(frozen=True)
class Release:
    path: Path
    files: dict[str, Path]
    """By their names in the repository."""
    builds: list[Path]
    """The store folder of every statement behind them."""

    def record(self, name: str, repository: str, address: str) -> None:
        """For `trace` and `forget`, which cannot reach the Hub and must name what is there."""
        push = {
            "format_version": FORMAT_VERSION,
            "repository": repository,
            "address": address,
            "date": timestamp(),
            "path": self.path.as_posix(),
            "builds": [build.as_posix() for build in self.builds],
        }
        write_json(PUSHES / f"{name}.json", push)


def releasable_files(project: Project, path: Path) -> Release:
    """What to upload for `path`, which must be a model that is whole, current and past its gates."""
    stages = (Publish, Merge, Convert)
    jobs: list[TierJob] = [stage(project, tier) for tier in project.config.tiers for stage in stages]
    jobs += GateQuantized.all_of(project)
    models = {next(iter(job.published().values())): job for job in jobs}
    target = next((model for model in models if model.resolve() == path.resolve()), None)
    if target is None:
        raise UserError(f"{path} is not a tier's model. These can be pushed: {', '.join(map(str, models))}.")
    job = models[target]
    with suppress(Damaged):  # The plan names what is damaged.
        refuse_secrets({path.stem: Statement.read(path) for path in statement_files(target)}, target)
    Merge(project, job.tier_name).require_passed_gates()
    if reason := Plan().reason(job):
        raise UserError(f"{target} is not up to date: {reason}. Run `snakemake --cores 1 {target}`.")
    if target.is_dir():
        # Only what is sealed, and not a file that someone has put beside it.
        files = {name: target / name for name in (*read_checksums(target), CHECKSUMS)}
    else:
        files = {file.name: file for file in job.published().values()}
    statements = map(Statement.read, statements_behind(job, job.folder).values())
    return Release(target, files, sorted({statement.request.folder for statement in statements}))


def upload(release: Release, repository: str, *, public: bool, message: str) -> str:
    """Make one commit of the release, and return its address."""
    if get_token() is None:
        raise UserError("A push needs a token with write access. Set HF_TOKEN in the environment or in .env.")
    api, files = HfApi(), release.files
    try:
        repository = api.create_repo(repository, private=not public, exist_ok=True).repo_id
        # The Hub leaves the visibility of a repository that already exists as it is.
        found = api.model_info(repository)
        if not found.private and not public:
            raise UserError(
                f"{repository} exists and is public, so nothing was uploaded. "
                "Name another repository, or add --public to publish the model."
            )
        if found.private and public:
            raise UserError(
                f"{repository} exists and is private, so nothing was uploaded. "
                "Make it public in its settings on the Hub, or leave out --public."
            )
        stale = [file.rfilename for file in found.siblings or () if _is_stale(file.rfilename, files)]
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, path) for name, path in files.items()),
            *(CommitOperationDelete(name) for name in stale),
        ]
        # A push that is cut off may have arrived all the same, so its record goes first.
        push = secrets.token_hex(8)
        release.record(push, repository, without_secrets(f"{api.endpoint}/{repository}"))
        commit = api.create_commit(repository, operations, commit_message=message)
        release.record(push, repository, address := without_secrets(commit.commit_url))
        return address
    except HFValidationError as error:
        raise UserError(
            f"'{repository}' is not a Hub repository, such as my-team/my-model. {error}"
        ) from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        way_out = "Check that HF_TOKEN may write there." if status in (401, 403) else "Try again later."
        raise UserError(
            f"The Hub refused the push to {repository} ({status}: {error.server_message}). {way_out}"
        ) from None
    except (httpx.TransportError, OfflineModeIsEnabled) as error:
        raise UserError(
            f"Cannot reach {api.endpoint} ({error}). Check the network, and run the same command again."
        ) from None


def _is_stale(name: str, files: Mapping[str, Path]) -> bool:
    replaces_folder = CHECKSUMS in files
    return replaces_folder and name not in files and any(fnmatch(name, pattern) for pattern in _REPLACED)
