"""Where TensorBoard and W&B put a run's metrics."""

import os
import secrets

from tiertune.files import read_json, write_json
from tiertune.training.assignment import Assignment

_WANDB_RUN = "wandb-run.json"


def direct_trackers(assignment: Assignment) -> None:
    """transformers' callbacks read these variables when training begins. Only the first rank reports."""
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(assignment.tracker_logs))
    os.environ.setdefault("WANDB_DIR", str(assignment.tracker_logs.parent))
    if "wandb" in assignment.tier.report_to and (assignment.tier.ranks == 1 or os.environ["RANK"] == "0"):
        # The id lies beside the checkpoints, so it lasts exactly as long as the run can be resumed.
        record = assignment.scratch / _WANDB_RUN
        if not record.exists():
            write_json(record, {"id": secrets.token_hex(8)})
        os.environ.setdefault("WANDB_RUN_ID", read_json(record)["id"])
        os.environ.setdefault("WANDB_RESUME", "allow")
