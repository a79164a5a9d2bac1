"""A model or an adapter that tiertune published, as the start of a tier that did not make it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiertune.chain.digests import Digests
from tiertune.chain.repair import first_fault
from tiertune.chain.seals import CHECKSUMS, PROVENANCE, head_of, inherited_label, read_checksums
from tiertune.chain.store import Damaged, Statement
from tiertune.config.start_folders import METADATA
from tiertune.errors import UserError
from tiertune.jobs.model_files import WEIGHT_SUFFIXES


@dataclass(frozen=True)
class SealedParent:
    folder: Path
    records: dict[str, Path]
    """Its statements, by the labels that they get in the child's chain."""
    base_weights: set[str]
    """The digests of the weights that it was trained from."""

    @classmethod
    def read(cls, folder: Path, digests: Digests) -> Self | None:
        """None if it has no records. Records that are not those of its weights are an error."""
        if not any(folder.glob(f"{PROVENANCE}/publish.*.json")) and not _lists_records(folder):
            return None
        listed = read_checksums(folder)
        paths = {
            folder / name: digest
            for name, digest in listed.items()
            if Path(name).parent == Path(PROVENANCE) and name.endswith(".json")
        }
        try:
            if fault := first_fault(paths, digests) if paths else f"{folder / CHECKSUMS} lists no record":
                raise Damaged(fault)
            statements = {path.stem: Statement.read(path) for path in paths}
            label = head_of(statements, listed.items())
            recorded = statements[label].subjects.items()
            weights = {folder / name: digest for name, digest in recorded if name.endswith(WEIGHT_SUFFIXES)}
            if fault := first_fault(weights, digests):
                raise Damaged(fault)
        except Damaged as error:
            raise UserError(
                f"{error}, so no tier can build on {folder}. Copy the folder again, or delete its "
                f"{PROVENANCE}/ and {CHECKSUMS} to use it without its records."
            ) from None
        fetched = statements.get(f"fetch_model.{label.split('.')[1]}")
        base = fetched.request.found["files"] if fetched else {}
        return cls(
            folder,
            {inherited_label(path.stem, digest): path for path, digest in paths.items()},
            {digest for name, digest in base.items() if name.endswith(WEIGHT_SUFFIXES)},
        )

    @property
    def files(self) -> list[Path]:
        """What was read of it beside the model or the adapter, here or when the config was loaded."""
        metadata = [path for path in [self.folder / METADATA] if path.is_file()]
        return [*self.records.values(), self.folder / CHECKSUMS, *metadata]

    def was_trained_on(self, files: Sequence[Path], digests: Digests) -> bool:
        """Either folder may also have held strays, or weights in a format that is not the one loaded."""
        by_format = ([path for path in files if path.name.endswith(suffix)] for suffix in WEIGHT_SUFFIXES)
        return set(map(digests.of, next(filter(None, by_format), []))) <= self.base_weights


def _lists_records(folder: Path) -> bool:
    return any(name.startswith(f"{PROVENANCE}/publish.") for name in read_checksums(folder))
