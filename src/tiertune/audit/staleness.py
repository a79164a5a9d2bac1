"""What is still published from a model that has since been replaced."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.chain.seals import PROVENANCE, is_inherited, sealed_folders, statement_files
from tiertune.chain.store import Damaged, Statement
from tiertune.config.start_folders import METADATA
from tiertune.jobs.model_files import is_notice
from tiertune.jobs.models import TRIAL
from tiertune.jobs.training import Publish

log = logging.getLogger(__name__)

_ABOUT_THE_MODEL = (METADATA, "metrics.jsonl")


@dataclass(frozen=True)
class Stale:
    final: Path
    same_model: bool
    """Only the card and the records of `final` have changed, as they do in an upgrade."""

    @property
    def reason(self) -> str:
        other = "with the same weights and other records" if self.same_model else "which was another model"
        return f"is stale: it was made from an earlier {shown(self.final)}, {other}"


def stale_results(results: ResultsFolder) -> dict[Path, Stale]:
    """Each sealed folder or loose file with a `publish` behind it that is no longer its tier's final/."""
    found = {}
    for published, models in _published(results):
        for model in models:
            final = results.path / model.name / "final"
            for now in _whole([final / PROVENANCE / f"{Publish.stage}.{model.name}.json"]):
                stale = Stale(final, _model_files(now) == _model_files(model))
                if now.digest != model.digest and not (published in found and stale.same_model):
                    found[published] = stale
    return dict(sorted(found.items()))


def report_stale(results: Path) -> None:
    found = stale_results(ResultsFolder(results))
    for path, stale in found.items():
        log.warning("%s %s.", shown(path), stale.reason)
    if found:
        log.warning("Build what is stale again, or delete it.")


def _published(results: ResultsFolder) -> Iterator[tuple[Path, list[Statement]]]:
    """With the statements of the models behind each. A sealed folder has its own, and needs no receipt."""
    folders = sealed_folders(results.path)
    for folder in folders:
        own = (path for path in statement_files(folder) if not is_inherited(path.stem))
        yield folder, _models(path for path in own if path.name.startswith(f"{Publish.stage}."))
    for receipt in results.receipts().values():
        loose = [path for path in results.published(receipt) if not any(map(path.is_relative_to, folders))]
        behind = map(results.locate, receipt.upstream if loose else ())
        models = _models(path for path in behind if path.parent.parent.name == Publish.stage)
        yield from ((path, models) for path in loose if path.exists())


def _models(paths: Iterable[Path]) -> list[Statement]:
    return [one for one in _whole(paths) if not one.name.endswith(TRIAL)]


def _whole(paths: Iterable[Path]) -> Iterator[Statement]:
    """A record that is missing or damaged is a fault, which `verify` names elsewhere."""
    for path in paths:
        with suppress(Damaged, OSError):
            yield Statement.read(path)


def _model_files(model: Statement) -> dict[str, str]:
    files = model.subjects.items()
    return {name: digest for name, digest in files if name not in _ABOUT_THE_MODEL and not is_notice(name)}
