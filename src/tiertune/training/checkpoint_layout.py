"""Where a finished run's build has its checkpoints. Importing this leaves torch unimported."""

LAST_CHECKPOINT = "checkpoint"
"""For a later run that continues from it."""
REPLAY = "replay"
"""Holds a folder `step-N` for each replay point."""
DIGESTS = f"{REPLAY}/steps.jsonl"
FEW_STEPS = 10
"""What a replay trains unless told, and the most that lies between the last point and the published step."""
