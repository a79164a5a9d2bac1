"""The store: one folder per build, named by everything that decided its content, and never edited."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tiertune.chain.project import STORE
from tiertune.config.secrets import split_secrets
from tiertune.errors import UserError
from tiertune.files import Json, read_json, sha256_json, write_json

FORMAT_VERSION = 1
STATEMENT = "provenance.json"
STATEMENT_CHECKSUM = "provenance.sha256"
"""The statement vouches for the build's files, and this for the statement."""
RECEIPTS = STORE / "receipts"
SIGNATURES = STORE / "signatures"
PUSHES = STORE / "pushes"
UNFINISHED = ".work"
PLANNED = "planned.json"
"""In unfinished work: its statement, without outputs."""
RESTATED = "restated"

_MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)


class Damaged(Exception):
    """A record is not what tiertune wrote."""


@dataclass(frozen=True)
class Request:
    """Everything that decides a build's content.

    `inputs` maps each input's role to its digest. `found` holds what only the running job can learn,
    such as the precision that `auto` comes to on its device.
    """

    stage: str
    version: int
    settings: Json
    inputs: dict[str, str]
    found: Json = field(default_factory=dict)

    @property
    def key(self) -> str:
        return sha256_json(vars(self))

    @property
    def folder(self) -> Path:
        return STORE / self.stage / self.key[:20]

    @property
    def unfinished(self) -> Path:
        return self.folder.with_suffix(UNFINISHED)


@dataclass(frozen=True)
class Statement:
    """The record of a build, read back. `places` holds where each input was when the build was made.

    `config` is without secrets. `secrets` names the settings that have one in the file itself, and
    `restated` is when any were taken out of it.
    """

    digest: str
    name: str
    request: Request
    subjects: dict[str, str]
    places: dict[str, Path]
    config: Json
    trial_steps: int | None
    stretches: list[Json]
    finished: str
    secrets: list[str]
    restated: str | None

    @classmethod
    def read(cls, path: Path) -> Self:
        content = path.read_bytes()
        try:
            whole = json.loads(content)
            definition = whole["predicate"]["buildDefinition"]
            given, dependencies = definition["externalParameters"], definition["resolvedDependencies"]
            _refuse_newer(path, given)
            request = Request(
                given["stage"], given["version"], given["settings"], _digests(dependencies), given["found"]
            )
            if request.key != given["key"]:
                raise ValueError("the key is not that of the recorded settings and inputs")
            config, secrets = split_secrets(given["config"])
            return cls(
                digest=hashlib.sha256(content).hexdigest(),
                name=given["name"],
                request=request,
                subjects=_digests(whole["subject"]),
                places={entry["name"]: Path(entry["uri"]) for entry in dependencies},
                config=config,
                trial_steps=given["trial_steps"],
                stretches=definition["internalParameters"]["stretches"],
                finished=whole["predicate"]["runDetails"]["metadata"]["finishedOn"],
                secrets=list(secrets),
                restated=definition["internalParameters"].get(RESTATED, {}).get("on"),
            )
        except _MALFORMED as error:
            raise Damaged(f"{path} is damaged") from error

    @classmethod
    def of_build(cls, build: Path) -> Self:
        """The statement of a folder of the store, if it is still as it was written."""
        for name in (STATEMENT, STATEMENT_CHECKSUM):
            if not (build / name).is_file():
                raise Damaged(f"{build / name} is missing")
        statement = cls.read(build / STATEMENT)
        if (build / STATEMENT_CHECKSUM).read_bytes() != checksum_line(statement.digest, STATEMENT):
            raise Damaged(f"{build / STATEMENT} was altered")
        return statement


@dataclass(frozen=True)
class Receipt:
    """Which build a job last settled on, and the digest of every file that it left outside that build.

    `upstream` holds the digest of the statement of each job before it, by the statement's path.
    """

    request: Request
    upstream: dict[str, str]
    files: dict[str, str]
    signed_by: str | None = None
    format_version: int = FORMAT_VERSION

    def write(self, path: Path) -> None:
        write_json(path, asdict(self) | {"checksum": sha256_json(asdict(self))})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = read_json(path)
            _refuse_newer(path, fields)
            if fields.pop("checksum") != sha256_json(fields):
                raise ValueError("the checksum is not that of the other fields")
            return cls(Request(**fields.pop("request")), **fields)
        except _MALFORMED as error:
            raise Damaged(f"{path} is damaged") from error


def subjects(build: Path) -> dict[str, str]:
    """The digest of each file of a build, as its statement has them."""
    try:
        return Statement.of_build(build).subjects
    except Damaged as error:
        raise UserError(f"{error}. Run Snakemake again to mend the build.") from None


def stored_requests(stage: str) -> Iterator[Request]:
    """Of each finished build whose statement is whole."""
    for build in sorted((STORE / stage).glob("*/")):
        with suppress(Damaged):
            yield Statement.of_build(build).request


def checksum_line(digest: str, name: str) -> bytes:
    """As `sha256sum` writes and checks it."""
    return f"{digest}  {name}\n".encode()


def _digests(resources: list[Json]) -> dict[str, str]:
    return {entry["name"]: entry["digest"]["sha256"] for entry in resources}


def _refuse_newer(path: Path, fields: Json) -> None:
    if fields["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer tiertune. Upgrade to use these results.")
