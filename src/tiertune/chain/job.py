"""What a stage declares about itself. Planning, caching, provenance and publishing all follow from it."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from tiertune.chain.environment import code_digest, package_versions
from tiertune.chain.project import RESULTS, Project
from tiertune.chain.store import RECEIPTS, STATEMENT, Damaged, Receipt, Request, subjects
from tiertune.config import load_config
from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import Json
from tiertune.logs import IS_FOLLOWED, start_logging
from tiertune.offline import disable_telemetry, go_offline
from tiertune.startup import collect_garbage_rarely, hide_from_probes

WHOLE_BUILD = ""
"""As a key of `Job.published`: the build as one folder, sealed with its provenance and checksums."""


@dataclass(frozen=True)
class Job:
    """A stage applied to one source or tier, given by `name`, or to the whole project."""

    project: Project
    name: str = "all"
    store_only: bool = field(default=False, compare=False)
    """Make the build, and leave what was published from an earlier one, and its receipt, as they are."""

    stage: ClassVar[str]
    """Also the name of its rule and its script."""
    version: ClassVar[int]
    """Raised whenever the same inputs and settings would give other output."""
    online: ClassVar[bool] = False

    def needs(self) -> Sequence["Job"]:
        return ()

    def settings(self) -> Json:
        """The config that affects the output, and no other."""
        return {}

    def inputs(self) -> Mapping[str, Path]:
        """The files that affect the output, by role. Called only once the jobs in `needs` are done."""
        return {}

    def checks(self) -> Sequence["Job"]:
        """Jobs that go first when this one is due, only so that their failure is not found after its work."""
        return ()

    def can_do_without(self, role: str) -> bool:
        """Whether the job has read this input by the time that it could miss it, or else fails."""
        return False

    def outdated(self, build: Path) -> str | None:
        """What has changed among the files that only the running job could name, and has put in `found`."""
        return None

    def published(self) -> Mapping[str, Path]:
        """Where under `results/` the files of the build are copied, by their names in it.

        A name that ends in a slash is a folder, which a build may lack.
        """
        return {}

    def unused_packages(self) -> set[str]:
        """Slow imports that this job is spared, where a library would make them only for being installed."""
        return {"scipy", "sklearn", "wandb"}

    def keyed_settings(self) -> Json:
        if not self.project.config.strict:
            return self.settings()
        environment = self.project.image_digest or package_versions()
        return self.settings() | {"code_digest": code_digest(), "environment": environment}

    def request(self, found: Json | None = None) -> Request:
        try:
            inputs = {role: self.project.digests.of(path) for role, path in self.inputs().items()}
        except FileNotFoundError as error:
            raise UserError(f"{self.label} needs {error.filename}, which is gone. {RUN_AGAIN}") from None
        return Request(self.stage, self.version, self.keyed_settings(), inputs, found or {})

    @property
    def label(self) -> str:
        return f"{self.stage}.{self.name}"

    @property
    def log(self) -> Path:
        return RESULTS / "logs" / f"{self.label}.log"

    @property
    def receipt_path(self) -> Path:
        return RECEIPTS / f"{self.label}.json"

    @property
    def receipt(self) -> Receipt:
        if not self.receipt_path.exists():
            raise UserError(f"{self.label} has not run yet. Run `snakemake --cores 1 {self.receipt_path}`.")
        try:
            return Receipt.read(self.receipt_path)
        except Damaged as error:
            raise UserError(f"{error}. Run `snakemake --cores 1 {self.receipt_path}`.") from None

    @property
    def folder(self) -> Path:
        """The build that this job last settled on."""
        return self.receipt.request.folder

    def outputs(self, *prefixes: str) -> dict[str, Path]:
        """The files of the build whose names start so, under roles fit for a later job's `inputs`."""
        build = self.folder
        names = (name for name in subjects(build) if name.startswith(prefixes or ""))
        return {f"{self.stage}/{name}": build / name for name in names}

    def upstream(self) -> list["Job"]:
        """Every job before this one, each once, earliest first."""
        return list(dict.fromkeys(job for need in self.needs() for job in (*need.upstream(), need)))

    def upstream_statements(self) -> dict[str, Path]:
        return {job.label: job.folder / STATEMENT for job in self.upstream()}

    def lineage(self) -> dict[str, Path]:
        """The earlier jobs' statements, as `inputs` of a job whose output must follow their records."""
        return {f"provenance/{label}.json": path for label, path in self.upstream_statements().items()}

    def upstream_digests(self) -> dict[str, str]:
        return {
            path.as_posix(): self.project.digests.of(path) for path in self.upstream_statements().values()
        }

    @classmethod
    def from_command_line(cls) -> Self:
        """Start a stage script: read its arguments, open its log, and cut it off from the network."""
        collect_garbage_rarely()
        parser = argparse.ArgumentParser(description=cls.__doc__)
        parser.add_argument("name", nargs="?", default="all", help="the source or tier, if the stage has one")
        parser.add_argument("--configfile", type=Path, default=Path("config.yaml"))
        parser.add_argument("--snapshot", type=Path, help="the workflow's checked copy of the config")
        parser.add_argument("--store-only", action="store_true", help="make the build, and publish nothing")
        parser.add_argument("--log-only", action="store_true", help="write to the log, and not the terminal")
        arguments = parser.parse_args()
        if arguments.log_only:
            os.environ[IS_FOLLOWED] = "1"
        if arguments.snapshot:
            job = cls(Project.read_snapshot(arguments.snapshot), arguments.name, arguments.store_only)
            # Libraries remember what they found, and only the workflow is sure to give a job its own process.
            hide_from_probes(job.unused_packages())
        else:
            job = cls(Project(load_config(arguments.configfile)), arguments.name, arguments.store_only)
        start_logging(job.log)
        (disable_telemetry if cls.online else go_offline)()
        return job
