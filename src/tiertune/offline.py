"""Keeps libraries from calling out: the data may be patients'.

The libraries read these variables when they are imported, so call these functions first.
"""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "UNSLOTH_DISABLE_STATISTICS": "1",
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


def disable_telemetry() -> None:
    os.environ.update(NO_TELEMETRY)


def go_offline() -> None:
    os.environ.update(NO_TELEMETRY | OFFLINE)
