"""What a verification has read, and what it has found."""

from dataclasses import dataclass, field
from pathlib import Path

from tiertune.audit.results_folder import shown
from tiertune.audit.staleness import Stale
from tiertune.files import Json, sha256_file


@dataclass
class Findings:
    """A file keeps the first thing that is said of it, which comes from the record closest to it."""

    faults: dict[Path, str] = field(default_factory=dict)
    unchecked: dict[Path, str] = field(default_factory=dict)
    stale: dict[Path, Stale] = field(default_factory=dict)
    notes: dict[Path, str] = field(default_factory=dict)
    digests: dict[Path, str] = field(default_factory=dict)
    signed_by: str | None = None

    def fault(self, path: Path, problem: str) -> None:
        self.faults.setdefault(path, problem)

    def skip(self, path: Path, reason: str) -> None:
        self.unchecked.setdefault(path, reason)

    def digest(self, path: Path) -> str | None:
        """Reads every byte, once: no cache from an earlier run is trusted."""
        if path not in self.digests and path.is_file():
            self.digests[path] = sha256_file(path)
        return self.digests.get(path)

    def expect(self, path: Path, digest: str, problem: str = "was altered") -> bool:
        actual = self.digest(path)
        if actual != digest:
            self.fault(path, "is missing" if actual is None else problem)
        return actual == digest

    def rename(self, old: Path, new: Path) -> None:
        """Speak of the files under `old` as if they were under `new`."""
        for said in (self.faults, self.unchecked, self.notes):
            for path in list(said):
                said[new / path.relative_to(old)] = said.pop(path)

    def as_json(self) -> Json:
        return {
            "ok": not self.faults and all(one.same_model for one in self.stale.values()),
            "files_read": len(self.digests),
            "signed_by": None if self.faults else self.signed_by,
            "faults": [{"path": shown(path), "problem": text} for path, text in self.faults.items()],
            "unchecked": [{"path": shown(path), "reason": text} for path, text in self.unchecked.items()],
            "stale": [{"path": shown(path), "reason": one.reason} for path, one in self.stale.items()],
            "notes": [{"path": shown(path), "note": text} for path, text in self.notes.items()],
        }
