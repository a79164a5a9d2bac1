"""The steps that a tier has taken so far, with the data and the settings that the config now gives it."""

import json
from contextlib import suppress
from pathlib import Path

from tiertune.chain.plan import Plan
from tiertune.chain.project import STORE
from tiertune.chain.store import PLANNED, UNFINISHED, Damaged, Statement
from tiertune.files import Json
from tiertune.jobs.training import Train

METRICS = "metrics.jsonl"
"""In a build, and growing in the work on one."""


def progress(job: Train) -> Json:
    """`metrics` has the rows, and `state` says in words how far they go."""
    plan = Plan()
    if not plan.reason(job):
        return _so_far(job.folder, "finished")
    if not any(map(plan.reason, job.needs())):
        for planned in (STORE / job.stage).glob(f"*{UNFINISHED}/{PLANNED}"):
            # The work is removed when it is done, which may be just now.
            with suppress(FileNotFoundError, Damaged):
                begun = Statement.read(planned).request
                if begun == job.request(begun.found):
                    return _so_far(planned.parent, "unfinished")
    return {"state": "no steps yet", "metrics": []}


def _so_far(folder: Path, word: str) -> Json:
    *whole_lines, _ = (folder / METRICS).read_bytes().split(b"\n")
    rows = list(map(json.loads, whole_lines))
    last = next((row for row in reversed(rows) if "loss" in row), None)
    state = f"{word}, with loss {last['loss']:.4f} at step {last['step']:,}" if last else "no steps yet"
    return {"state": state, "metrics": rows}
