"""Where TensorBoard and W&B put a run's metrics."""

import os

from tiertune.training.assignment import Assignment


def direct_trackers(assignment: Assignment) -> None:
    """transformers' callbacks read these variables when training begins."""
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(assignment.tracker_logs))
    os.environ.setdefault("WANDB_DIR", str(assignment.tracker_logs.parent))
