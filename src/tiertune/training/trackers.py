"""Sends a run's metrics to a growing file, and to TensorBoard and W&B, imported only if `report_to` asks."""

import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from tiertune.errors import UserError
from tiertune.files import Json, read_json, write_json, write_jsonl
from tiertune.jobs.progress import METRICS
from tiertune.training.spec import TrainSpec

_WANDB_RUN = "wandb-run.json"
_WANDB_STEP = "train/global_step"

_Write = Callable[[int, dict[str, float]], None]


@contextmanager
def open_trackers(spec: TrainSpec, earlier: Iterable[Json] = ()) -> Iterator[Callable[[Json], None]]:
    """Yields what reports a row of metrics. `earlier` are those of a resumed run. For the first rank only."""
    names = dict.fromkeys(spec.tier.report_to)
    if missing := [name for name in names if not find_spec(name)]:
        raise UserError(f"`report_to` names {missing[0]}, which is not installed: pip install {missing[0]}")
    write_jsonl(spec.scratch / METRICS, earlier)
    with (spec.scratch / METRICS).open("a", buffering=1, encoding="utf-8") as so_far, ExitStack() as stack:
        writers = [stack.enter_context(_TRACKERS[name](spec)) for name in names]

        def report(row: Json) -> None:
            so_far.write(json.dumps(row) + "\n")
            values = {_tag(name): value for name, value in row.items() if isinstance(value, float)}
            for write in writers:
                write(row["step"], values)

        yield report


def _tag(name: str) -> str:
    return f"eval/{name.removeprefix('eval_')}" if name.startswith("eval_") else f"train/{name}"


@contextmanager
def _tensorboard(spec: TrainSpec) -> Iterator[_Write]:
    from torch.utils.tensorboard import SummaryWriter

    def write(step: int, values: dict[str, float]) -> None:
        for tag, value in values.items():
            writer.add_scalar(tag, value, step)
        writer.flush()

    with SummaryWriter(os.environ.get("TENSORBOARD_LOGGING_DIR") or spec.tracker_logs) as writer:
        yield write


@contextmanager
def _wandb(spec: TrainSpec) -> Iterator[_Write]:
    import wandb

    # The id lies beside the checkpoints, so it lasts exactly as long as the run can be resumed.
    record = spec.scratch / _WANDB_RUN
    if not record.exists():
        write_json(record, {"id": secrets.token_hex(8)})
    defaults = {
        "WANDB_PROJECT": "huggingface",
        "WANDB_NAME": spec.name,
        "WANDB_DIR": str(spec.tracker_logs.parent),
        "WANDB_RUN_ID": read_json(record)["id"],
    }
    project, name, folder, identity = (os.environ.get(key) or value for key, value in defaults.items())
    try:
        run = wandb.init(
            project=project,
            name=name,
            dir=folder,
            id=identity,
            resume=None if os.environ.get("WANDB_RESUME") else "allow",
            config=spec.tier.model_dump(mode="json") | {"seed": spec.seed},
        )
    except wandb.Error as error:
        raise UserError(
            f"W&B did not start: {error} Set WANDB_API_KEY, or WANDB_MODE=offline to log to this disk."
        ) from None
    # W&B's own step may never go back, and ours does when a killed run resumes.
    run.define_metric("*", step_metric=_WANDB_STEP)
    exit_code = 1
    try:
        yield lambda step, values: run.log(values | {_WANDB_STEP: step})
        exit_code = 0
    finally:
        run.finish(exit_code)


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}
