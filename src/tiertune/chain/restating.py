"""Earlier releases recorded the config whole. This takes its secrets out of a record, and keeps the build."""

import logging
from contextlib import suppress
from pathlib import Path

from tiertune.chain.provenance import timestamp
from tiertune.chain.store import RESTATED, STATEMENT, STATEMENT_CHECKSUM, Damaged, Statement, checksum_line
from tiertune.files import atomic, commit, read_json, sha256_file, write_json

log = logging.getLogger(__name__)


def secrets_on_record(build: Path) -> str | None:
    keys = Statement.of_build(build).secrets
    return f"its record holds the password or query of {', '.join(keys)}" if keys else None


def restate(build: Path) -> None:
    """The one edit that the store allows. The key, inputs, outputs and times stay, and the edit is recorded.

    The old statement's digest is not kept, since a password could be guessed against it.
    """
    draft = build / f".{RESTATED}.json"
    with suppress(Damaged):
        old = Statement.of_build(build)
        if old.secrets:
            whole = read_json(build / STATEMENT)
            definition = whole["predicate"]["buildDefinition"]
            definition["externalParameters"]["config"] = old.config
            definition["internalParameters"][RESTATED] = {"on": timestamp(), "cut": old.secrets}
            write_json(draft, whole)
    # A kill between these two writes leaves the draft, and the next call finishes from it.
    if draft.exists():
        with atomic(build / STATEMENT_CHECKSUM) as checksum:
            checksum.write_bytes(checksum_line(sha256_file(draft), STATEMENT))
        commit(draft, build / STATEMENT)
        log.warning("%s is written again without the secrets of its URLs.", build / STATEMENT)
