"""Carries out a `Forgetting`. All that is to be done is written down first, so that a kill loses nothing."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from tiertune.audit.findings import Findings
from tiertune.audit.forgetting import Forgetting
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.audit.stored_replies import journals
from tiertune.audit.stored_rows import REMAINS
from tiertune.chain.locks import lock
from tiertune.chain.project import RUN_LOCK
from tiertune.chain.provenance import timestamp
from tiertune.chain.signing import BUNDLE_SUFFIX, key_id, read_public_key, sign, signed_statements
from tiertune.chain.store import FORMAT_VERSION, Damaged
from tiertune.errors import UserError
from tiertune.files import atomic, read_json, remove, sha256_file, write_json, write_jsonl
from tiertune.identity import key
from tiertune.jobs.data import ROWS
from tiertune.jobs.forgotten import FORGOTTEN, MARKS, PENDING, Marks
from tiertune.jobs.journal import scrub

RECEIPT = ".receipt.json"


@contextmanager
def nothing_running(results: ResultsFolder) -> Iterator[None]:
    """A job can outlive a killed Snakemake, and so the lock on the whole run."""
    with ExitStack() as stack:
        if (run := lock(results.locate(RUN_LOCK), wait=False)) is None:
            raise UserError(f"A run is at work in {results.root}. Stop it, and then forget.")
        stack.enter_context(run)
        for path in results.store.glob("*/*.lock"):
            if (job := lock(path, wait=False)) is None:
                raise UserError(
                    f"A job is at work on {shown(path.with_suffix(''))}. Stop it, and then forget."
                )
            job.close()
        yield


def begin(plan: Forgetting, signing_key: Path | None) -> Path:
    """Returns the file of what is pending. Until it exists, nothing has changed."""
    if signing_key:
        key_id(signing_key)  # A key that cannot sign is refused while nothing is deleted.
    # Dictionary keys keep the order, and a row that many weeks' corpora have is kept once.
    others = {
        replace(row, status=None, reason=None): None
        for folder in plan.emptied
        for row in folder.rows()
        if row.id and plan.ids.isdisjoint((row.id, *row.made_from))
    }
    if others:
        write_jsonl(REMAINS / secrets.token_hex(10) / ROWS, map(asdict, others))
    pending = FORGOTTEN / f"{timestamp()[:10]}-{secrets.token_hex(3)}{PENDING}"
    receipt = {
        "format_version": FORMAT_VERSION,
        "started": timestamp(),
        "rows": len(plan.rows),
        "deleted": list(map(asdict, plan.deletions)),
        "not_reached": plan.not_reached,
        "not_searched": plan.not_searched,
    }
    write_json(pending, {"marks": plan.marks, "receipt": receipt})
    return pending


def finish(pending: Path, results: ResultsFolder, signing_key: Path | None) -> Path:
    """Returns the receipt: an in-toto statement about the marks, which later models have as an input."""
    name, planned = pending.name.removesuffix(PENDING), read_json(pending)
    marks, receipt = FORGOTTEN / f"{name}{MARKS}", FORGOTTEN / f"{name}{RECEIPT}"
    paths = [Path(deletion["path"]).absolute() for deletion in planned["receipt"]["deleted"]]
    ours = (results.path, results.root / ".snakemake")
    if any(".." in path.parts or set(ours).isdisjoint(path.parents) for path in paths):
        raise UserError(f"{pending} names a path outside results/, so it is not as `forget` wrote it.")
    write_json(marks, planned["marks"])
    forgotten, shared = Marks.read(), journals(results)
    for journal in shared:
        scrub(journal, lambda entry_id: forgotten.receipt_for([key("id", entry_id)]))
    for path in (path for path in paths if path not in shared):
        remove(path)
    write_json(
        receipt,
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": marks.name, "digest": {"sha256": sha256_file(marks)}}],
            "predicateType": "urn:tiertune:forgetting:v1",
            "predicate": planned["receipt"] | {"finished": timestamp()},
        },
    )
    if signing_key:
        with atomic(receipt.with_suffix(BUNDLE_SUFFIX)) as draft:
            draft.write_bytes(sign([receipt], signing_key))
    pending.unlink()
    return receipt


def verify_receipt(receipt: Path, public_key: Path | None) -> Findings:
    findings, signature = Findings(), receipt.absolute().with_suffix(BUNDLE_SUFFIX)
    signer, receipt = read_public_key(public_key) if public_key else None, receipt.absolute()
    if findings.digest(receipt) is None:
        raise UserError(f"There is no file {shown(receipt)}.")
    try:
        [marks] = read_json(receipt)["subject"]
        findings.expect(receipt.with_name(marks["name"]), marks["digest"]["sha256"])
        signed = signed_statements(signature, signer) if signature.is_file() else []
    except (Damaged, KeyError, TypeError, ValueError):
        findings.fault(receipt, "is damaged, or its signature is")
        return findings
    if (signer or signature.is_file()) and receipt.read_bytes() not in signed:
        findings.fault(receipt, "is not what this key has signed" if signer else "is not what was signed")
    elif signer:
        findings.signed_by = signer.keyid
    else:
        findings.skip(receipt, "who wrote it, which takes a signature and --public-key")
    return findings
