"""Failures that a user can act on, and how a command ends on one."""

import errno
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

RUN_AGAIN = "Run the same command again."


class UserError(Exception):
    """One paragraph that names the file, line or config key at fault, and the way out."""


class AlreadyShown(UserError):
    """Another process has printed the cause, which should stay the last thing on the screen."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the process with the message alone. Any other exception is our bug and keeps its traceback."""
    try:
        yield
    except KeyboardInterrupt:
        logging.getLogger("tiertune").error("Stopped.")
        sys.exit(128 + signal.SIGINT)
    except AlreadyShown:
        sys.exit(1)
    except UserError as error:
        message = str(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"The disk is full ({error}). Free some space and run the same command again."
        elif error.errno in (errno.EACCES, errno.EROFS):
            message = f"{error.filename}: {error.strerror}. Check its owner and permissions."
        elif error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
            message = f"{str(error.filename)[:200]}: {error.strerror}. Correct that path."
        else:
            raise
    else:
        return
    logging.getLogger("tiertune").error("Error: %s", message)
    sys.exit(1)
