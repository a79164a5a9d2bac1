"""Where some rows went: the paths under results/ that descend from them, and the places beyond it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tiertune.audit.ancestry import Ancestry
from tiertune.audit.descent import Descent, Tie
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder, shown
from tiertune.audit.search import Found, RawFiles
from tiertune.chain.project import RESULTS
from tiertune.chain.seals import sealed_folders
from tiertune.chain.store import PUSHES
from tiertune.files import read_json, sha256_file
from tiertune.jobs.data import PUBLISHED_IMAGES, Curate
from tiertune.jobs.training import Publish
from tiertune.records import IMAGES


@dataclass(frozen=True)
class Descendant:
    path: str
    stage: str
    tie: Tie
    published: bool


@dataclass(frozen=True)
class Push:
    path: str
    address: str
    date: str


class Reach:
    def __init__(self, found: Found, results: ResultsFolder) -> None:
        self._results, self._journals = results, found.journals
        self.descent = Descent.of(found.ids, results)
        self.ties: dict[Path, Tie] = dict(self.descent.ties)
        """By the folders of builds, as records name them."""
        for folder, hits in found.stored.items():
            if folder.results == results and any(row.id or row.text for row, _ in hits):
                self.ties[RESULTS / folder.path.relative_to(results.path)] = "holds"

    def descendants(self) -> list[Descendant]:
        """What users see comes first."""
        published = (
            Descendant(shown(path), build.parent.name, self.ties[build], published=True)
            for path, build in self._published()
            if build in self.ties
        )
        folders = {self._results.locate(build): tie for build, tie in self.ties.items()}
        for folder in self.descent.unfinished() if folders or self._journals else ():
            folders |= {folder: tie} if (tie := self.descent.of_unfinished(folder)) else {}
        stored = (
            Descendant(shown(folder), folder.parent.name, tie, published=False)
            for folder, tie in sorted(folders.items())
            if folder.is_dir()
        )
        journals = (Descendant(shown(path), path.parent.name, "replies", False) for path in self._journals)
        return [*published, *stored, *journals]

    def pushes(self) -> list[Push]:
        records = map(read_json, self._results.locate(PUSHES).glob("[!.]*.json"))
        return [
            Push(record["path"], record["address"], record["date"])
            for record in sorted(records, key=lambda record: record["date"])
            if any(self.ties.get(Path(build)) == "learnt" for build in record["builds"])
        ]

    def copies(self) -> list[str]:
        """Folders beyond results/ that a job read such weights from: a start, or the model in production."""
        weights = self.descent.learnt_weights()
        read = {
            (self._results.locate(place), digest)
            for one in self.descent.statements.values()
            for role, place in one.places.items()
            if (digest := one.request.inputs[role]) in weights and not place.is_relative_to(RESULTS)
        }
        # Next week's model may have been put in the same place.
        here = (path for path, digest in read if path.is_file() and sha256_file(path) == digest)
        return sorted({shown(path.parent) for path in here})

    def gaps(self) -> Iterator[str]:
        """The models whose rows are not at hand."""
        for folder in sealed_folders(self._results.path):
            model = Lineage.sealed(folder)
            if any(one.request.folder in self.descent.untraced for one in model.statements.values()):
                yield f"the rows of {shown(folder)}, whose training is no longer in the store"
            elif model.head.request.stage == Publish.stage:
                for start in sorted(Ancestry.of(model, self._results).unknown):
                    yield f"the rows of {start}, which {model.tier_name} ({shown(folder)}) was made from"
        known = {path for path, _ in self._published()}
        for file in self._results.path.glob("*/*.gguf"):
            if file not in known:
                yield f"the rows of {shown(file)}, which no record covers"

    def _published(self) -> list[tuple[Path, Path]]:
        """Each with its build. A failed rerun takes a job's receipt, and may leave its files."""
        sealed = {
            folder: Lineage.sealed(folder).head.request.folder
            for folder in sealed_folders(self._results.path)
        }
        loose = {
            path: receipt.request.folder
            for receipt in self._results.receipts().values()
            for path in self._results.published(receipt)
            if path.is_file() and sealed.keys().isdisjoint(path.parents)
        }
        makers = {
            digest: build
            for build, one in self.descent.statements.items()
            for digest in one.subjects.values()
        }
        for file in (*self._results.path.glob("[!.]*"), *self._results.path.glob("*/[!.]*")):
            if file.is_file() and file not in loose and file.stat().st_size:
                loose |= {file: build} if (build := makers.get(sha256_file(file))) else {}
        return sorted((sealed | self._with_images_as_one(loose)).items())

    def _with_images_as_one(self, loose: dict[Path, Path]) -> dict[Path, Path]:
        """Without a receipt, the folder goes with a corpus that holds the rows and one of its images."""
        folder = self._results.locate(PUBLISHED_IMAGES)
        names = {f"{IMAGES}/{path.name}" for path in folder.glob("*")}
        corpora = [
            build
            for build, one in self.descent.statements.items()
            if build in self.ties and one.request.stage == Curate.stage and not names.isdisjoint(one.subjects)
        ]
        makers = [build for path, build in loose.items() if path.parent == folder] or corpora
        others = {path: build for path, build in loose.items() if path.parent != folder}
        return others | ({folder: makers[0]} if makers else {})


def not_searched(found: Found, raw: RawFiles, reach: Reach) -> list[str]:
    gaps = [*raw.not_searched.values(), *reach.gaps()]
    if found.passed_over:
        gaps.append(
            f"{found.passed_over} more rows that have it only inside a longer word, or as a short number in "
            "their text"
        )
    if not found.rows:
        gaps.append("rows that are in no source today, if their builds were freed or made elsewhere")
        gaps.append("a redacted text, an unused column or a file's name, once the sources no longer have it")
    return gaps
