"""Checks a sealed folder against nothing but itself and, if given, a public key."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tiertune.audit.findings import Findings
from tiertune.audit.lineage import is_stored, outside_inputs
from tiertune.chain.seals import (
    BUNDLE,
    CHECKSUMS,
    PROVENANCE,
    head_of,
    inherited_records,
    read_checksums,
    statement_files,
)
from tiertune.chain.signing import BUNDLE_SUFFIX, signed_statements
from tiertune.chain.store import Damaged, Statement, checksum_line
from tiertune.jobs import production
from tiertune.jobs.models import FetchModel

if TYPE_CHECKING:
    from securesystemslib.signer import SSlibKey

BUNDLE_STAGE = "bundle"
"""Of the statement that heads what an auditor gets."""
WITHHELD = "withheld"
"""In its settings: the digests of each record that it leaves out, and of that build's files, by label."""
BUILDER_SIGNATURES = f"builder{BUNDLE_SUFFIX}"
"""In it: the signatures that the model was published with, where they are not the bundle's own."""

_SNAKEMAKE_MARKER = ".snakemake_timestamp"
_UNLIKE_CHECKSUMS = f"does not match {CHECKSUMS}, so one of the two was altered"


def check_sealed(folder: Path, key: "SSlibKey | None", findings: Findings) -> dict[str, Statement]:
    """Returns the statements that are whole, by their job's label."""
    faults_before = len(findings.faults)
    present = {name: findings.digest(folder / name) or "" for name in contents(folder) if name != CHECKSUMS}
    listed = read_checksums(folder) if findings.digest(folder / CHECKSUMS) else present

    records = {name: digest for name, digest in listed.items() if name.startswith(f"{PROVENANCE}/")}
    statements = _check_records(folder, records, findings)
    _note_secrets(folder, statements, findings)
    if len(findings.faults) == faults_before:
        head = statements[head_of(statements, listed.items() | present.items())]
        expected, problem = head.subjects | records, "was altered"
        _check_links(folder, statements, head, findings)
        _check_signatures(folder, statements, key, findings)
    else:
        expected, problem = listed, _UNLIKE_CHECKSUMS
    for name, digest in expected.items():
        findings.expect(folder / name, digest, problem)
    for name in sorted(present.keys() - expected.keys()):
        findings.fault(folder / name, f"is not in the records or in {CHECKSUMS}")

    if not (folder / CHECKSUMS).is_file():
        findings.fault(folder / CHECKSUMS, "is missing")
    elif len(findings.faults) == faults_before:
        lines = b"".join(checksum_line(digest, name) for name, digest in present.items())
        findings.expect(folder / CHECKSUMS, hashlib.sha256(lines).hexdigest())
    return statements


def contents(folder: Path) -> list[str]:
    """Everything below a folder, links too, but for folders and the empty file that Snakemake adds."""
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if (path.is_symlink() or not path.is_dir())
        and not (path == folder / _SNAKEMAKE_MARKER and path.is_file() and path.stat().st_size == 0)
    )


def signed_digests(bundle: Path, key: "SSlibKey | None") -> set[str]:
    return {hashlib.sha256(statement).hexdigest() for statement in signed_statements(bundle, key)}


def _check_records(folder: Path, records: Mapping[str, str], findings: Findings) -> dict[str, Statement]:
    statements, paths = {}, statement_files(folder)
    for path in {*paths, *(folder / name for name in records)}:
        name = path.relative_to(folder).as_posix()
        if name not in records:
            findings.fault(path, f"is not in {CHECKSUMS}")
        elif findings.digest(path) is None:
            findings.fault(path, f"is in {CHECKSUMS}, and is missing")
        elif findings.expect(path, records[name], _UNLIKE_CHECKSUMS) and name != BUNDLE:
            try:
                statements[path.stem] = Statement.read(path)
            except Damaged:
                findings.fault(path, "is not a whole statement")
    if not paths:
        findings.fault(folder / PROVENANCE, "holds no statement")
    return dict(sorted(statements.items()))


def _note_secrets(folder: Path, statements: Mapping[str, Statement], findings: Findings) -> None:
    notes = []
    if keys := sorted({key for one in statements.values() for key in one.secrets}):
        notes.append(f"holds the password or query of a URL ({', '.join(keys)}), so do not share it")
    if labels := [label for label, one in statements.items() if one.restated]:
        notes.append(f"has records that were written again without a URL's secret ({', '.join(labels)})")
    if notes:
        findings.notes[folder / PROVENANCE] = ", and ".join(notes)


def _check_links(
    folder: Path, statements: Mapping[str, Statement], head: Statement, findings: Findings
) -> None:
    """Links go by digest. A build that was reused names its inputs by the paths of its own day."""
    # What it read from the store may since have been given as a folder.
    fetches = [one for one in statements.values() if one.request.stage == FetchModel.stage]
    given = {digest for _, digest, _ in outside_inputs(fetches)}
    withheld = head.request.settings[WITHHELD] if head.request.stage == BUNDLE_STAGE else {}
    for label, digests in withheld.items():
        findings.skip(folder / PROVENANCE / f"{label}.json", "it is left out, since it names data files")
        given |= set(digests)
    for label, statement in statements.items():
        others = [other for other in statements.values() if other is not statement]
        made = {digest for other in others for digest in (other.digest, *other.subjects.values())}
        inputs = statement.request.inputs
        # The model that it was compared with has records of its own, which are no part of this chain.
        own = (role for role in inputs if not role.startswith(production.ROLE))
        for role in (role for role in own if is_stored(statement.places[role])):
            if inputs[role] not in made and inputs[role] not in given:
                problem = f"names an input, {role}, that does not match the other records"
                findings.fault(folder / PROVENANCE / f"{label}.json", problem)
        for inherited, name in inherited_records(Path(), statement.subjects).items():
            if inherited not in withheld:
                findings.expect(
                    folder / PROVENANCE / f"{inherited}.json", statement.subjects[name.as_posix()]
                )


def _check_signatures(
    folder: Path, statements: Mapping[str, Statement], key: "SSlibKey | None", findings: Findings
) -> None:
    bundle = folder / BUNDLE
    if not bundle.is_file():
        if key:
            findings.fault(bundle, _why_unsigned(folder, statements, key))
        return
    if key is None:
        findings.skip(bundle, "who signed it: give --public-key")
    try:
        signed = signed_digests(bundle, key)
    except Damaged:
        findings.fault(bundle, "is damaged")
        return
    if not signed:
        findings.fault(bundle, "holds no signature by this key")
        return
    unsigned = [label for label, statement in statements.items() if statement.digest not in signed]
    for label in unsigned:
        findings.fault(folder / PROVENANCE / f"{label}.json", "is not the statement that was signed")
    if not unsigned and signed - {statement.digest for statement in statements.values()}:
        findings.fault(bundle, f"signs a statement that is missing from {PROVENANCE}/")


def _why_unsigned(folder: Path, statements: Mapping[str, Statement], key: "SSlibKey") -> str:
    with suppress(Damaged, OSError):
        signed = signed_digests(folder / BUILDER_SIGNATURES, key)
        if all(one.digest in signed for one in statements.values() if one.request.stage != BUNDLE_STAGE):
            return "is missing: this key signed the model's records, but not the bundle's card and figures"
    return "is missing, so the records are not signed"
