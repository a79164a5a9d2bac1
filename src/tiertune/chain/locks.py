"""Locks that the kernel frees when their process dies, so that no kill leaves one behind."""

import fcntl
from pathlib import Path
from typing import IO


def lock(path: Path, *, wait: bool) -> IO[bytes] | None:
    """Hold `path` until the returned file is closed. Without `wait`, None if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
