"""Copies a build from the store to where users read it."""

import shutil
from pathlib import Path

from tiertune.chain.job import WHOLE_BUILD, Job
from tiertune.chain.seals import inherited_records, seal
from tiertune.chain.signing import BUNDLE_SUFFIX, key_id, sign
from tiertune.chain.store import SIGNATURES, STATEMENT, subjects
from tiertune.files import atomic, files_under, link_or_copy, remove


def publish(job: Job, build: Path) -> list[Path]:
    """Returns the files written. They are copies, so that editing one cannot harm the store.

    A folder of images is too large to have twice, so its files are hard links.
    """
    key, targets = _signing_key(job), job.published()
    statements = statements_behind(job, build) if targets else {}
    written: list[Path] = []
    for name, target in targets.items():
        if name.endswith("/") and not (build / name).is_dir():
            remove(target)
            continue
        with atomic(target) as draft:
            if name == WHOLE_BUILD:
                seal(build, statements, key, draft)
            elif name.endswith("/"):
                for inner, path in files_under(build / name).items():
                    link_or_copy(path, draft / inner)
            else:
                shutil.copyfile(build / name, draft)
        written += files_under(target).values() if target.is_dir() else [target]

    bundle = SIGNATURES / f"{job.label}{BUNDLE_SUFFIX}"
    if key and WHOLE_BUILD not in targets:
        with atomic(bundle) as draft:
            draft.write_bytes(sign(statements.values(), key))
        written.append(bundle)
    else:
        bundle.unlink(missing_ok=True)
    return written


def statements_behind(job: Job, build: Path) -> dict[str, Path]:
    return earlier_statements(job) | {job.label: build / STATEMENT}


def earlier_statements(job: Job) -> dict[str, Path]:
    """By label: the earlier jobs', and those that came with a folder that one of them read."""
    statements = job.upstream_statements()
    for earlier in [path.parent for path in statements.values()]:
        statements |= inherited_records(earlier, subjects(earlier))
    return statements


def signer_id(job: Job) -> str | None:
    key = _signing_key(job)
    return key_id(key) if key else None


def _signing_key(job: Job) -> Path | None:
    """The first job to seal a folder signs for those before it, so that a new key never wakes them."""
    key = job.project.config.signing_key
    if key and job.published() and any(WHOLE_BUILD in link.published() for link in (*job.upstream(), job)):
        return key
    return None
