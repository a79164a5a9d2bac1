"""What decided a run's rounding without being in its key, so that `reproduce` can do as it did."""

from dataclasses import dataclass
from typing import Self

from tiertune.audit.lineage import Lineage
from tiertune.chain.environment import code_digest
from tiertune.files import Json, read_json
from tiertune.jobs.training import Train

MEMORY_VARIABLE = "TIERTUNE_MEMORY_BYTES"


@dataclass(frozen=True)
class Replay:
    """Taken from the run itself: the config of a model is that of the day it was last published."""

    settings: Json
    memory_bytes: int | None
    limits: list[str]
    """What may have changed the bytes, and cannot be done again."""

    @classmethod
    def of(cls, model: Lineage) -> Self:
        run = read_json(model.folder / "training_metadata.json")
        memory, (first, *later) = run.get("memory_bytes"), run["strategies"]
        checkpointing = (run["settings"] if memory else first)["gradient_checkpointing"]
        limits = [f"the run changed how it computes at step {one['from_step']}" for one in later[:1]]
        if run["continued_from"]:
            limits.append("the run continued a finished one, under another schedule")
        if any(stretch["code_digest"] != code_digest() for stretch in model.of(Train.stage).stretches):
            limits.append("other code trained it, which may round differently; reproduce it with that code")
        if not memory:
            limits.append(f"the machine's memory is not on record; {MEMORY_VARIABLE} can give it")
        return cls({"threads": run["threads"], "gradient_checkpointing": checkpointing}, memory, limits)

    @property
    def variables(self) -> dict[str, str]:
        return {MEMORY_VARIABLE: str(self.memory_bytes)} if self.memory_bytes else {}
