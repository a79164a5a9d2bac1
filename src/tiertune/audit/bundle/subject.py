"""The model that a bundle is about: its records, checked, and what they lead to in the store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from tiertune.audit.findings import Findings
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, plain, shown
from tiertune.audit.sealed import BUNDLE_STAGE, check_sealed
from tiertune.chain.leaks import refuse_secrets
from tiertune.chain.seals import BUNDLE, CHECKSUMS, inherited_records, is_sealed
from tiertune.chain.signing import BUNDLE_SUFFIX
from tiertune.chain.store import SIGNATURES, STATEMENT, Statement
from tiertune.config.data import DOWNLOADS, Location
from tiertune.config.generation import Generation
from tiertune.config.start_folders import METADATA
from tiertune.errors import UserError
from tiertune.files import Json, read_json, sha256_file
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import REPORT
from tiertune.jobs.licences import Terms
from tiertune.jobs.models import TRIAL
from tiertune.jobs.recorded_sources import RAW, RecordedSource, recorded_sources
from tiertune.jobs.training import Publish


@dataclass(frozen=True)
class Subject:
    model: Lineage
    results: ResultsFolder
    evaluation: Lineage | None
    """Records that hold a report of this very model."""
    no_report: str | None
    """Or why there are none."""

    @classmethod
    def at(cls, path: Path, results: ResultsFolder) -> Self:
        model = _export(plain(path), results) or Lineage.find(path)
        if model.head.request.stage in (Evaluate.stage, BUNDLE_STAGE):
            raise UserError(
                f"{shown(model.folder)} is no model. Name a tier's final/, or one of its exports."
            )
        _refuse_faults(model, results)
        if f"{Evaluate.stage}.{model.tier_name}" in model.statements:
            return cls(model, results, model, None)
        folder = results.path / model.tier_name / "eval"
        if model.label.endswith(TRIAL) or not is_sealed(folder):
            return cls(model, results, None, "It has not been evaluated.")
        evaluation = Lineage.sealed(folder)
        if evaluation.of(Publish.stage).digest != model.of(Publish.stage).digest:
            stale = f"results/{model.tier_name}/eval is stale for it: that is the report of another final/."
            return cls(model, results, None, stale)
        _refuse_faults(evaluation, results)
        return cls(model, results, evaluation, None)

    @cached_property
    def statements(self) -> dict[str, Statement]:
        """By label, those of earlier models too."""
        chains = filter(None, (self.evaluation, self.model))
        return {label: one for chain in chains for label, one in _every_statement(chain).items()}

    @cached_property
    def withheld(self) -> dict[str, Statement]:
        """A folder may hold a file named after each patient. A record cannot be cut, so it stays out."""
        return {label: one for label, one in self.statements.items() if _names_found_files(one)}

    @cached_property
    def sources(self) -> list[RecordedSource]:
        return recorded_sources(self.statements)

    @cached_property
    def metadata(self) -> Json:
        return dict(read_json(self.file(Publish.stage, METADATA)))

    @cached_property
    def quantized_report(self) -> Json | None:
        """Other exports are only compared with the trained model, and not scored."""
        head = self.model.head
        report = read_json(self.results.checked(head, REPORT)) if REPORT in head.subjects else {}
        return report if "quantized" in report else None

    @property
    def terms(self) -> Terms:
        """The records of earlier releases do not have the base's licence."""
        return Terms.of(self.metadata.get("terms", {}).get("base", {}), self.sources)

    def statement(self, stage: str) -> Statement:
        return (self.evaluation if self.evaluation and stage == Evaluate.stage else self.model).of(stage)

    def file(self, stage: str, name: str) -> Path:
        return self.results.checked(self.statement(stage), name)

    def record_files(self) -> dict[str, Path]:
        """Those that go into a bundle, by label."""
        chains = filter(None, (self.evaluation, self.model))
        files = {
            label: path for chain in chains for label, path in _stored_records(chain, self.results).items()
        }
        return {label: path for label, path in files.items() if label not in self.withheld}

    def signature_lines(self) -> Iterator[bytes]:
        """As they were published."""
        files = [chain.folder / BUNDLE for chain in filter(None, (self.evaluation, self.model))]
        for path in (*files, self.results.locate(SIGNATURES / f"{self.model.label}{BUNDLE_SUFFIX}")):
            with suppress(FileNotFoundError, NotADirectoryError):
                yield from path.read_bytes().splitlines(keepends=True)


def _export(path: Path, results: ResultsFolder) -> Lineage | None:
    """Of a tier's loose file, such as a GGUF, whose receipt leads to the records behind it."""
    for label, receipt in results.receipts().items():
        if path in results.published(receipt) and not (path.parent / CHECKSUMS).exists():
            builds = [results.locate(place).parent for place in receipt.upstream]
            behind = [Statement.of_build(build) for build in builds]
            tier = label.split(".")[1]
            models = [one for one in behind if (one.request.stage, one.name) == (Publish.stage, tier)]
            if not models:
                return None
            model = Lineage.stored(results.locate(models[0].request.folder), results)
            known = {one.digest for one in model.statements.values()}
            later = {f"{one.request.stage}.{one.name}": one for one in behind if one.digest not in known}
            later[label] = Statement.of_build(results.locate(receipt.request.folder))
            return replace(model, folder=path, label=label, statements=model.statements | later)
    return None


def _refuse_faults(chain: Lineage, results: ResultsFolder) -> None:
    """A bundle must not vouch for what was altered. The raw files may well have changed since."""
    refuse_secrets(_every_statement(chain), Path(shown(chain.folder)))
    findings, head = Findings(), chain.head
    if is_sealed(chain.folder):
        check_sealed(chain.folder, None, findings)
    elif chain.folder.is_file() and sha256_file(chain.folder) not in head.subjects.values():
        findings.fault(chain.folder, "was altered")
    statements = _every_statement(chain)
    for label, path in _stored_records(chain, results).items():
        findings.expect(path, statements[label].digest, f"is not the record behind {shown(chain.folder)}")
    for role, place in chain.of(Publish.stage).places.items():
        if place.name == STATEMENT:
            digest = chain.of(Publish.stage).request.inputs[role]
            findings.expect(results.locate(place), digest, f"is not the record behind {shown(chain.folder)}")
    for path, problem in findings.faults.items():
        raise UserError(
            f"{shown(path)} {problem}, so no bundle is made. `tiertune verify` lists all that is at fault."
        )


def _every_statement(chain: Lineage) -> dict[str, Statement]:
    return chain.inherited | chain.statements


def _stored_records(chain: Lineage, results: ResultsFolder) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for label, statement in chain.statements.items():
        build = results.locate(statement.request.folder)
        files |= inherited_records(build, statement.subjects) | {label: build / STATEMENT}
    return files


def _names_found_files(statement: Statement) -> bool:
    """Whether it names a data file that neither its config nor a repository on the Hub does."""
    files = {place for role, place in statement.places.items() if role.startswith(RAW)}
    if not files:
        return False
    data = statement.config["data"]
    source = (data["sources"] | data["benchmarks"])[statement.name]
    typed = {
        Location.model_construct(**{key: place[key] for key in Location.model_fields}).local_path
        for place in filter(None, (source, source["eval_ids"]))
    }
    if source.get("generate"):
        typed.add(Generation.model_construct(**source["generate"]).variables_path)
    return any(not (source["hub"] and file.is_relative_to(DOWNLOADS)) for file in files - typed)
