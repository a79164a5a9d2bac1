"""Which jobs are due, and why. File times play no part."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from tiertune.chain.differences import differences
from tiertune.chain.job import Job
from tiertune.chain.publishing import signer_id
from tiertune.chain.repair import damage, first_fault
from tiertune.chain.restating import secrets_on_record
from tiertune.chain.store import Damaged, Receipt, Request
from tiertune.config.secrets import split_secrets
from tiertune.files import Json
from tiertune.terminal import printable_line

_FIRST_RUN = "it has not run before"
_FOLLOWS = "it follows {}, and works only if its inputs change"
ROUTINE_REASON = re.compile(f"[:;] ({_FIRST_RUN}|{_FOLLOWS.format('.*')})$")
"""Matches the end of a job's heading where that tells nothing once the job has begun."""
_SHOWN = 4


class Plan:
    """The state of a project's jobs at one moment."""

    def __init__(self, is_forced: Callable[[Job], bool] = lambda _: False) -> None:
        self._is_forced = is_forced
        self.reason = cache(self._printable_reason)

    def _printable_reason(self, job: Job) -> str | None:
        """Snakemake shows it, and it may hold a file's name or a setting's text."""
        reason = self._reason(job) or ("it was asked for" if self._is_forced(job) else None)
        return reason and printable_line(reason)

    def _reason(self, job: Job) -> str | None:
        """Why the job must run, or None if what it left is whole and current."""
        waits_for = [need.label for need in job.needs() if self.reason(need)]
        signer = signer_id(job)  # A bad key, like a missing raw file, is reported before anything runs.
        try:
            receipt = Receipt.read(job.receipt_path)
        except (FileNotFoundError, Damaged) as error:
            if not waits_for:
                job.inputs()
            if isinstance(error, Damaged):
                return str(error)
            return "its last run did not finish, or was deleted" if job.log.exists() else _FIRST_RUN
        if waits_for:
            changes = _changed_settings(receipt.request.settings, job.keyed_settings())
            return _listed([*changes, _FOLLOWS.format(", ".join(waits_for))])

        wanted, digests = job.request(receipt.request.found), job.project.digests
        if wanted.key != receipt.request.key:
            stored = "" if damage(wanted.folder, digests) else " (that build is in the store)"
            return _listed([*_changes(receipt.request, wanted)] or ["its key changed"]) + stored
        if job.upstream_digests() != receipt.upstream:
            return "the record of an earlier stage changed"
        if signer != receipt.signed_by:
            return "signing_key changed"
        outside = {Path(name): digest for name, digest in receipt.files.items()}
        build = wanted.folder
        fault = damage(build, digests) or first_fault(outside, digests)
        return fault or job.outdated(build) or secrets_on_record(build)


def _changes(old: Request, new: Request) -> Iterator[str]:
    if old.version != new.version:
        yield "this version of tiertune builds it differently"
    yield from _changed_settings(old.settings | old.found, new.settings | new.found)
    for role in sorted(old.inputs.keys() | new.inputs.keys()):
        if old.inputs.get(role) != new.inputs.get(role):
            change = "is new" if role not in old.inputs else "changed" if role in new.inputs else "is gone"
            yield f"{role.removeprefix('raw/')} {change}"


def _changed_settings(old: Json, new: Json) -> Iterator[str]:
    """An earlier release keyed a download on its whole address."""
    old, new = (split_secrets(settings)[0] for settings in (old, new))
    for key, (before, after) in differences(old, new, absent="default").items():
        if before == "default" and isinstance(after, dict | list):
            yield f"{key} is new"
        else:
            yield f"{key} went from {before} to {after}"


def _listed(reasons: list[str]) -> str:
    more = [f"and {len(reasons) - _SHOWN} more"] if len(reasons) > _SHOWN else []
    return "; ".join(reasons[:_SHOWN] + more)
