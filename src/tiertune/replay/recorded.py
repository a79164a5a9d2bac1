"""What a published model's records say of its run, and the files that they say it read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tiertune.audit.findings import Findings
from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.store import Statement
from tiertune.config import Tier
from tiertune.config.objectives import SCORED_BY
from tiertune.config.start_folders import ADAPTER_CONFIG, ADAPTER_WEIGHTS, METADATA
from tiertune.examples import UNTRAINED_TOKENS
from tiertune.files import Json, read_json
from tiertune.jobs.model_files import ModelFiles
from tiertune.jobs.models import MODEL, START, FetchModel
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train
from tiertune.training.checkpoint_layout import DIGESTS, LAST_CHECKPOINT, REPLAY
from tiertune.training.spec import TrainSpec


@dataclass(frozen=True)
class RecordedRun:
    """A file that is asked for is hashed first, and is a fault in `findings` unless it is as recorded."""

    model: Lineage
    results: ResultsFolder
    findings: Findings

    @cached_property
    def metadata(self) -> Json:
        metadata: Json = read_json(self.model.folder / METADATA)
        return metadata

    @cached_property
    def tier(self) -> Tier:
        return Tier.model_validate(self.metadata["settings"])

    @property
    def train(self) -> Statement:
        return self.model.of(Train.stage)

    @property
    def published_step(self) -> int:
        return int(self.metadata["best_step"] or self.metadata["steps"])

    def points(self, first_step: int) -> list[int]:
        """`first_step` is the first with digests. A run's start takes no checkpoint: the seed decides it."""
        matches = (re.match(rf"{REPLAY}/step-(\d+)/", name) for name in self.train.subjects)
        steps = {0, *(int(match[1]) for match in matches if match)}
        return sorted(step for step in steps if first_step - 1 <= step < self.published_step)

    def digests_file(self) -> Path | None:
        return self.stored(self.train, DIGESTS) if DIGESTS in self.train.subjects else None

    def checkpoint(self, step: int) -> Path:
        """A point's, or else the last step's, which a longer run may continue from."""
        name = LAST_CHECKPOINT if step == self.metadata["steps"] else f"{REPLAY}/step-{step}"
        self._stored_under(self.train, f"{name}/")
        return self.results.locate(self.train.request.folder / name)

    def stored(self, statement: Statement, name: str) -> Path:
        path = self.results.locate(statement.request.folder / name).absolute()
        self.findings.expect(path, statement.subjects.get(name, ""))
        return path

    def lay_out(self, folder: Path) -> TrainSpec:
        """The run as its model describes it, reading links to the recorded files and to no others.

        Each file is the one that the earlier stage names, which `trace` and the card go by. The training's
        own list of inputs could name any other.
        """
        tokens = ("encoding.json", UNTRAINED_TOKENS, "train/", "eval/")
        scored = SCORED_BY[self.tier.objective]
        parts = {
            "model": self._base_model(),
            "tokens": self._stored_under(self.model.of(Encode.stage), *tokens),
            "scores": self._stored_under(self.model.of(Score.stage), "") if scored else {},
            "start": self._start_adapter(),
        }
        for part, files in parts.items():
            for name, path in files.items():
                (folder / part / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / part / name).symlink_to(path.absolute())
        # All ranks run on this machine. It is their number that decides the sums.
        here = {"gpus": self.tier.ranks, "nodes": 1, "threads": self.metadata["threads"], "report_to": []}
        return TrainSpec(
            name=self.model.tier_name,
            tier=self.tier.model_copy(update=here | self._chat_template()),
            seed=self.metadata["seed"],
            model_folder=folder / "model",
            tokens=folder / "tokens",
            scores=folder / "scores" if scored else None,
            start_adapter=folder / "start" if parts["start"] else None,
            scratch=folder,
            out=folder / "out",
            tracker_logs=folder,
        )

    def _stored_under(self, statement: Statement, *prefixes: str) -> dict[str, Path]:
        names = (name for name in statement.subjects if name.startswith(prefixes))
        return {name: self.stored(statement, name) for name in names if ".." not in Path(name).parts}

    def _base_model(self) -> dict[str, Path]:
        """The Hub's cache can move, and then a receipt knows where to."""
        fetch, config = self.model.of(FetchModel.stage), f"{MODEL}config.json"
        receipts = (one for one in self.results.receipts().values() if one.request.key == fetch.request.key)
        fetched = (Path(name) for one in receipts for name in one.files if Path(name).name == "config.json")
        folder = self._present([fetch.places.get(config), *fetched, self.train.places[config]]).parent
        own = ModelFiles(folder, trust_remote_code=self.tier.trust_remote_code)
        digests = {Path(name).name: digest for name, digest in fetch.request.found["files"].items()}
        return {name: self._outside(folder / name, digest) for name, digest in digests.items() if name in own}

    def _start_adapter(self) -> dict[str, Path]:
        start, names = self.metadata.get("started_from"), (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
        if not start or start["kind"] != "adapter":
            return {}
        fetch = self.model.of(FetchModel.stage)
        if START + ADAPTER_WEIGHTS not in fetch.places:
            parent = self.model.by_name(Train.stage)[start["name"]]
            return {name: self.stored(parent, f"model/{name}") for name in names}
        places, digests = fetch.places, fetch.request.inputs
        return {
            name: self._outside(self._present([places[START + name]]), digests[START + name])
            for name in names
        }

    def _chat_template(self) -> Json:
        encode, role = self.model.of(Encode.stage), "chat_template"
        if self.tier.chat_template_file is None:
            return {}
        path = self._present([self.tier.chat_template_file, encode.places[role]])
        return {role: str(self._outside(path, encode.request.inputs[role]))}

    def _present(self, places: Iterable[Path | None]) -> Path:
        """The first that exists, or else the first."""
        paths = [self.results.locate(place) for place in places if place]
        return next(filter(Path.is_file, paths), paths[0])

    def _outside(self, path: Path, digest: str) -> Path:
        self.findings.expect(path, digest, "is not the file that the model was made from")
        return path
