"""What decided a run's rounding without being in its key, so that `reproduce` can do as it did."""

from dataclasses import dataclass
from typing import Self

from tiertune.audit.lineage import Lineage
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.environment import code_digest
from tiertune.chain.store import Statement
from tiertune.config.start_folders import METADATA
from tiertune.files import Json, read_json, sha256_file
from tiertune.jobs.training import Publish, Train

MEMORY_VARIABLE = "TIERTUNE_MEMORY_BYTES"


@dataclass(frozen=True)
class Conditions:
    """Taken from the run itself: the config of a model is that of the day it was last published."""

    settings: Json
    memory_bytes: int | None
    limits: list[str]
    """What may have changed the bytes, and cannot be done again."""

    @classmethod
    def of_tiers(cls, model: Lineage, results: ResultsFolder) -> dict[str, Self]:
        """For the model's tier and each that it was made from, whose runs are described in the store."""
        replays = {}
        for name in model.config["tiers"]:
            published, train = (model.by_name(job.stage)[name] for job in (Publish, Train))
            folder = model.folder if name == model.tier_name else results.locate(published.request.folder)
            path = folder / METADATA
            if path.is_file() and sha256_file(path) == published.subjects[METADATA]:
                replays[name] = cls.of(read_json(path), train)
            else:
                replays[name] = cls({}, None, ["its threads and memory are in a store that is not here"])
        return replays

    @classmethod
    def of(cls, run: Json, train: Statement) -> Self:
        memory, (first, *later) = run.get("memory_bytes"), run["strategies"]
        checkpointing = (run["settings"] if memory else first)["gradient_checkpointing"]
        limits = [f"the run changed how it computes at step {one['from_step']}" for one in later[:1]]
        if run["continued_from"]:
            limits.append("the run continued a finished one, under another schedule")
        if any(stretch["code_digest"] != code_digest() for stretch in train.stretches):
            limits.append("other code trained it, which may round differently; reproduce it with that code")
        if not memory:
            limits.append(f"the machine's memory is not on record; {MEMORY_VARIABLE} can give it")
        return cls({"threads": run["threads"], "gradient_checkpointing": checkpointing}, memory, limits)

    @property
    def variables(self) -> dict[str, str]:
        return {MEMORY_VARIABLE: str(self.memory_bytes)} if self.memory_bytes else {}
