"""Starts each contender of the training benchmark. It imports no torch, so it adds to no one's memory."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Self

import yaml

from tiertune.chain.project import Project
from tiertune.config import load_config
from tiertune.errors import UserError
from tiertune.files import Json, read_json, read_jsonl, write_json, write_jsonl
from tiertune.jobs.models import TierJob
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Train
from tiertune.offline import NO_TELEMETRY, OFFLINE
from tiertune.workflow.launch import command

LORA = {"lora_r": 16, "lora_alpha": 32, "learning_rate": 2e-4, "max_seq_length": 2048}

# tiertune tells glibc to keep freed memory, and so can any user of a peer.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(2047 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


@dataclass(frozen=True)
class Result:
    name: str
    step_seconds: list[float]
    step_tokens: list[int]
    """Without padding."""
    first_loss: float
    peak_memory_bytes: int
    command_seconds: float

    @property
    def tokens_per_second(self) -> float:
        return median(
            tokens / taken for tokens, taken in zip(self.step_tokens, self.step_seconds, strict=True)
        )


@dataclass(frozen=True)
class Failure:
    name: str
    reason: str


@dataclass(frozen=True)
class Bench:
    """A project folder. The peers train on the token ids and labels that tiertune's encode stage wrote."""

    folder: Path
    model: Path
    per_step: int
    method: str
    cut_at: int | None = None
    """The length in tokens that longer conversations are cut to."""
    objective: str = "sft"

    def with_random_qwen(self, shape: str) -> Self:
        model = self.folder / f"random-{shape}"
        self._run("random-model", _script("training_random_model.py", shape, self.model, model))
        return replace(self, model=model, cut_at=int(LORA["max_seq_length"]))

    def write_project(self, rows: list[Json], epochs: int, **settings: object) -> None:
        write_jsonl(self.folder / "conversations.jsonl", rows)
        tier = {"model": str(self.model), "method": self.method, "objective": self.objective, **LORA}
        tier |= {"overlong": "cut", "max_seq_length": self.cut_at} if self.cut_at else {}
        tier |= {"batch_size": self.per_step // 2, "gradient_accumulation": 2, "num_epochs": epochs}
        data = {"eval_fraction": 0, "sources": {"pubmedqa": {"path": "conversations.jsonl"}}}
        config = yaml.safe_dump({"data": data, "tiers": {"tier1": tier | settings}})
        (self.folder / "config.yaml").write_text(config, encoding="utf-8")

    def encode(self) -> None:
        self._run("encode", command(["results/tier1/dropped.jsonl"], folder=self.folder))

    def run_tiertune(self, name: str = "tiertune") -> Result:
        """The whole command, from the raw file to the published adapter."""
        seconds = self._run(name, command(["results/tier1/final"], folder=self.folder))
        build = self._build(Train)
        timings = list(read_jsonl(build / "timings.jsonl"))
        return Result(
            name,
            [row["seconds"] for row in timings],
            [row["tokens"] for row in timings],
            next(read_jsonl(build / "metrics.jsonl"))["loss"],
            read_json(build / "run.json")["peak_memory_bytes"],
            seconds,
        )

    def measure_machine(self) -> Json:
        out = self.folder / "machine.json"
        self._run("machine", _script("training_machine.py", self.model, self._build(Encode), out))
        machine: Json = read_json(out)
        if machine["examples"] % self.per_step:
            raise UserError(
                f"The conversations gave {machine['examples']} examples, which make no whole steps of "
                f"{self.per_step}. See the logs in {self.folder / 'results' / 'logs'}."
            )
        return machine

    def run_peer(
        self, name: str, peer: str, steps: int, *, batch: int, tuned: bool, script: str | None = None
    ) -> Result | Failure:
        order, out = self.folder / f"{name}.order.json", self.folder / f"{name}.json"
        settings = {"peer": peer, "tuned": tuned, "steps": steps, "batch": batch, **LORA}
        settings |= {
            "model": str(self.model),
            "tokens": str(self._build(Encode)),
            "per_step": self.per_step,
            "nf4": self.method == "qlora",
        }
        write_json(order, settings | {"targets": read_json(self.folder / "machine.json")["targets"]})
        environment = OFFLINE | {"UNSLOTH_COMPILE_LOCATION": str(self.folder / "unsloth_compiled_cache")}
        environment |= _KEEP_FREED_MEMORY if tuned else {}
        program = _script(script) if script else [sys.executable, "-m", "tiertune.hardware.peer"]
        try:
            seconds = self._run(name, [*program, str(order), str(out)], environment)
        except UserError as error:
            return Failure(name, str(error))
        return Result(name, command_seconds=seconds, **read_json(out))

    def _build(self, stage: type[TierJob]) -> Path:
        with contextlib.chdir(self.folder):
            return self.folder / stage(Project(load_config(Path("config.yaml"))), "tier1").folder

    def _run(
        self, name: str, arguments: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> float:
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / f"{name}.log"
        variables = {**os.environ, **NO_TELEMETRY, **(environment or {})}
        for limit in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
            variables.pop(limit, None)
        started = time.perf_counter()
        with log.open("wb") as file:
            done = subprocess.run(arguments, cwd=self.folder, env=variables, stdout=file, stderr=file)
        if done.returncode:
            last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"{name} failed with status {done.returncode}: {last_line[:300]} (see {log})")
        return time.perf_counter() - started


def _script(name: str, *arguments: Path | str) -> list[str]:
    return [sys.executable, str(Path(__file__).absolute().with_name(name)), *map(str, arguments)]
