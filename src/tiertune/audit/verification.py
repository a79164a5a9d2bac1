"""Rehashes the chain behind a path: published files, the store, the base model and the raw files."""

import json
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tiertune.audit.bundle.unpacking import unpack
from tiertune.audit.findings import Findings
from tiertune.audit.lineage import image_inputs, is_stray, outside_inputs, split_inherited
from tiertune.audit.results_folder import ResultsFolder, plain, shown
from tiertune.audit.sealed import BUNDLE_STAGE, check_sealed, contents, signed_digests
from tiertune.audit.staleness import stale_results
from tiertune.audit.stored_replies import journals
from tiertune.chain.placeholder import is_placeholder
from tiertune.chain.project import RESULTS, STORE
from tiertune.chain.seals import BUNDLE, PROVENANCE, is_sealed, sealed_folders
from tiertune.chain.signing import read_public_key
from tiertune.chain.store import (
    RECEIPTS,
    SIGNATURES,
    STATEMENT,
    STATEMENT_CHECKSUM,
    Damaged,
    Receipt,
    Statement,
)
from tiertune.errors import UserError
from tiertune.jobs.journal import first_damaged_line
from tiertune.jobs.models import MODEL, START, FetchModel

if TYPE_CHECKING:
    from securesystemslib.signer import SSlibKey

_NEVER_RECORDED = (STORE.name, "logs")


def verify(path: Path, public_key: Path | None = None) -> Findings:
    key = read_public_key(public_key) if public_key else None
    path, results = plain(path), ResultsFolder.around(path)
    findings = Findings(signed_by=key.keyid if key else None)
    if path.suffix.lower() == ".zip" and path.is_file():
        _check_zip(path, key, findings)
        return findings
    if results and path == results.root:
        path = results.path
    project = _Project(results, key, findings) if results and results.store.is_dir() else None

    for folder in _sealed_at(path, results):
        if any(folder.glob(f"{PROVENANCE}/{BUNDLE_STAGE}.*.json")):
            _check_bundle(folder, key, findings)
            continue
        statements, inherited = split_inherited(check_sealed(folder, key, findings))
        _check_inherited(folder, inherited, results, findings)
        if project:
            project.check_lineage(folder, statements)
        else:
            for label, statement in statements.items():
                findings.skip(statement.request.folder, f"the files of {label}: the store is not here")
            _check_outside(folder, statements.values(), results, findings, required=False)
    if project:
        project.check_published(path)
        project.check_journals(path)

    if not findings.digests and not findings.faults:
        problem = "no record covers it" if path.exists() else "it does not exist"
        raise UserError(f"{shown(path)} cannot be verified: {problem}. Name results/, or something in it.")
    if results:
        _note_unrecorded(path, results, findings)
        findings.stale = {
            published: stale
            for published, stale in stale_results(results).items()
            if published.is_relative_to(path) or path.is_relative_to(published)
        }
    return findings


def _check_zip(path: Path, key: "SSlibKey | None", findings: Findings) -> None:
    with tempfile.TemporaryDirectory(prefix="tiertune-verify-") as temporary:
        if folder := unpack(path, top := Path(temporary), findings):
            _check_bundle(folder, key, findings)
            for stray in (top / name for name in contents(top) if not (top / name).is_relative_to(folder)):
                findings.fault(stray, "is not in the records")
        findings.rename(top, path)


def _check_bundle(folder: Path, key: "SSlibKey | None", findings: Findings) -> None:
    """It stands alone, even inside a project."""
    check_sealed(folder, key, findings)
    findings.skip(folder, "the weights and the data that its records name: a bundle holds neither")


class _Project:
    """The checks that need the store."""

    def __init__(self, results: ResultsFolder, key: "SSlibKey | None", findings: Findings) -> None:
        self._results, self._key, self._findings = results, key, findings
        self._receipts = results.receipts()

    def check_lineage(self, folder: Path, statements: Mapping[str, Statement]) -> None:
        for label, statement in statements.items():
            self._check_build(self._results.locate(statement.request.folder), statement.digest, folder)
            receipt = self._receipt(label)
            if receipt and receipt.request.key == statement.request.key:
                self._check_files(receipt)
        self._check_outside(folder, statements.values())

    def check_published(self, path: Path) -> None:
        """What the receipts say was published at `path`, sealed or not, and the builds behind it."""
        for label in sorted(file.stem for file in self._results.locate(RECEIPTS).glob("*.json")):
            if label not in self._receipts and path != self._results.path:
                continue
            receipt = self._receipt(label)
            files = self._results.published(receipt) if receipt else []
            if receipt and (here := [file for file in files if file.is_relative_to(path)]):
                self._check_receipt(receipt, here[0])

    def check_journals(self, path: Path) -> None:
        """A build has its own copy of its replies. These are what the next one will be made of."""
        for journal in (one for one in journals(self._results) if one.is_relative_to(path)):
            self._findings.digest(journal)
            if number := first_damaged_line(journal):
                problem = f"was altered in line {number}. Delete that line, and its request is made again"
                self._findings.fault(journal, problem)

    def _check_receipt(self, receipt: Receipt, published: Path) -> None:
        own = self._check_build(self._results.locate(receipt.request.folder), None, published)
        earlier = [
            self._check_build(self._results.locate(place).parent, digest, published)
            for place, digest in receipt.upstream.items()
        ]
        self._check_files(receipt)
        self._check_outside(published, list(filter(None, (*earlier, own))))
        if own and not any(map(is_sealed, published.parents[:2])):
            self._check_loose(receipt, own)

    def _check_loose(self, receipt: Receipt, statement: Statement) -> None:
        """A receipt is not signed, so files outside a sealed folder are held to the statement, which is."""
        signed = self._signed_digests()
        for path in self._results.published(receipt):
            if self._findings.digest(path) not in statement.subjects.values():
                self._findings.fault(path, "was altered")
            elif self._key and statement.digest not in signed:
                self._findings.fault(path, "has no statement that this key has signed")

    def _signed_digests(self) -> set[str]:
        sealed = (folder / BUNDLE for folder in sealed_folders(self._results.path))
        signed = set()
        for bundle in (*sealed, *self._results.locate(SIGNATURES).glob("[!.]*")) if self._key else ():
            with suppress(Damaged, FileNotFoundError):
                signed |= signed_digests(bundle, self._key)
        return signed

    def _check_build(self, build: Path, digest: str | None, behind: Path) -> Statement | None:
        """`digest` is what a later record holds for the build's statement."""
        findings, path = self._findings, build / STATEMENT
        if not build.is_dir():
            findings.fault(build, "is missing")
            return None
        if digest and findings.digest(path) != digest:
            findings.expect(path, digest, _why_not_behind(build, behind))
            return None
        try:
            statement = Statement.of_build(build)
        except Damaged:
            at_fault = build / STATEMENT_CHECKSUM if digest else path
            findings.fault(at_fault, f"is missing, or {STATEMENT} and {STATEMENT_CHECKSUM} disagree")
            return None
        for name, recorded in statement.subjects.items():
            findings.expect(build / name, recorded)
        for name in sorted({*contents(build)} - {*statement.subjects, STATEMENT, STATEMENT_CHECKSUM}):
            findings.fault(build / name, "is not in the records")
        return statement

    def _check_files(self, receipt: Receipt) -> None:
        for name, digest in receipt.files.items():
            path = self._results.locate(name)
            if path.exists() or self._results.in_project or Path(name).is_relative_to(RESULTS):
                self._findings.expect(path, digest)

    def _check_outside(self, published: Path, statements: Collection[Statement]) -> None:
        """The Hub's cache can move, and then the receipt of `fetch_model` knows where to."""
        keys = {one.request.key for one in statements if one.request.stage == FetchModel.stage}
        fetched = {
            digest: Path(name)
            for receipt in self._receipts.values()
            if receipt.request.key in keys
            for name, digest in receipt.files.items()
        }
        required = self._results.in_project
        _check_outside(published, statements, self._results, self._findings, required=required, moved=fetched)

    def _receipt(self, label: str) -> Receipt | None:
        path = self._results.locate(RECEIPTS / f"{label}.json")
        if label not in self._receipts and path.exists():
            self._findings.fault(path, "was altered")
        return self._receipts.get(label)


def _why_not_behind(build: Path, published: Path) -> str:
    problem = f"is not the record behind {shown(published)}"
    with suppress(Damaged):
        if day := Statement.of_build(build).restated:
            return f"{problem}: it says that a secret was taken out on {day}. Build {shown(published)} again"
    return problem


def _check_inherited(
    published: Path, statements: Mapping[str, Statement], results: ResultsFolder | None, findings: Findings
) -> None:
    """What an earlier model was made from belongs to its own day, so its absence is no fault."""
    for label, statement in statements.items():
        build = results.locate(statement.request.folder) if results else None
        if build and findings.digest(build / STATEMENT) == statement.digest:
            for name, digest in statement.subjects.items():
                findings.expect(build / name, digest)
        else:
            record = published / PROVENANCE / f"{label}.json"
            findings.skip(
                record, "the files that it names: they are an earlier model's, and not in this store"
            )
    for _, digest, place in _all_inputs(statements.values(), results):
        path = results.locate(place) if results else place
        if not results or findings.digest(path) != digest:
            findings.skip(path, f"an earlier model's input, with SHA-256 {digest}: it is not here as it was")


def _check_outside(
    published: Path,
    statements: Collection[Statement],
    results: ResultsFolder | None,
    findings: Findings,
    *,
    required: bool,
    moved: Mapping[str, Path] | None = None,
) -> None:
    """With no results at all, a file that happens to lie at a recorded path is not the project's."""
    settings = json.dumps([statement.request.settings for statement in statements], ensure_ascii=False)
    # A folder's file may have the bytes of one that another tier has from the Hub.
    named = {
        one for each in statements if each.request.stage == FetchModel.stage for one in each.places.items()
    }
    for role, digest, recorded in _all_inputs(statements, results):
        place = recorded if (role, recorded) in named else (moved or {}).get(digest, recorded)
        path = results.locate(place) if results else place
        # Other inputs, such as a file of the installation, can move without any build being made again.
        essential = required and (role.startswith(("raw/", MODEL, START)) or place.as_posix() in settings)
        if results and is_stray(role, path, statements) and findings.digest(path) != digest:
            findings.skip(path, "it has changed or gone, but only lay beside the base model")
        elif results and (essential or path.is_file()):
            findings.expect(path, digest, f"is not the file that {shown(published)} was made from")
        else:
            findings.skip(path, f"an input with SHA-256 {digest}: it is not here")


def _all_inputs(
    statements: Collection[Statement], results: ResultsFolder | None
) -> list[tuple[str, str, Path]]:
    """A list of image files that is not at hand is reported with the other files of its build."""
    inputs = outside_inputs(statements)
    for statement in statements:
        with suppress(Damaged):
            inputs += image_inputs(statement, results) if results else ()
    return inputs


def _sealed_at(path: Path, results: ResultsFolder | None) -> list[Path]:
    """The sealed folder that `path` is or lies in, or else those in it."""
    for folder in (path, *path.parents[:2]):
        if is_sealed(folder) and (folder == path or path.is_file()):
            return [folder]
    inside = {*sealed_folders(path), *filter(is_sealed, path.glob("[!.]*"))}
    return sorted(folder for folder in inside if not (results and folder.is_relative_to(results.store)))


def _note_unrecorded(path: Path, results: ResultsFolder, findings: Findings) -> None:
    for top in results.path.iterdir():
        if top.name not in _NEVER_RECORDED:
            for file in [top] if top.is_file() else (top / name for name in contents(top)):
                hidden = any(part.startswith(".") for part in file.relative_to(results.path).parts)
                unrecorded = file.is_relative_to(path) and file not in findings.digests and not hidden
                if unrecorded and not is_placeholder(file):
                    findings.skip(file, "no record covers it")
