"""The questions of the evaluation's benchmarks."""

from collections.abc import Mapping
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.pins import read_pin
from tiertune.chain.store import Request
from tiertune.errors import UserError
from tiertune.files import Json, files_under

REVISIONS = "revisions"
"""In a request's `found`: the commit of each dataset, by its repository and revision."""


class FetchBenchmarks(Job):
    """Download the benchmarks' questions, so that models can be scored on them offline."""

    stage = "fetch_benchmarks"
    version = 1
    online = True

    def settings(self) -> Json:
        return {"benchmarks": sorted(set(self.project.config.evaluation.benchmarks))}

    def inputs(self) -> Mapping[str, Path]:
        folder = self.project.config.evaluation.benchmark_folder
        if folder is None:
            return {}
        if not folder.is_dir():
            raise UserError(f"evaluation.benchmark_folder: {folder} is not a folder.")
        return {f"tasks/{name}": path for name, path in files_under(folder).items() if path.suffix != ".pyc"}

    def request(self, found: Json | None = None) -> Request:
        """Only the job can tell which datasets its tasks read. It is due when one's pin has moved or gone."""
        pins = {
            repository: {revision: read_pin("datasets", repository, revision) for revision in revisions}
            for repository, revisions in (found or {}).get(REVISIONS, {}).items()
        }
        return super().request({REVISIONS: pins} if pins else {})
