"""Messages for the terminal and the job's log file, with secrets and escape codes kept out of both."""

import logging
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from dotenv import dotenv_values

from tiertune.terminal import printable
from tiertune.urls import scrubbed

NOTICE = 25
"""A result, which a run shows. Lines at INFO are progress and detail, and stay in the job's log."""
logging.addLevelName(NOTICE, "NOTICE")

IS_FOLLOWED = "TIERTUNE_LOG_IS_FOLLOWED"
"""Set in a job, and so in its ranks, when the workflow shows its log."""

_FROM_DOTENV = ("HF_TOKEN", "LOG_LEVEL")
_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _redacted(super().format(record))


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """That the disk is full cannot be written to it."""
        if record.levelno >= logging.WARNING and os.environ.get(IS_FOLLOWED):
            sys.stderr.write(_redacted(record.getMessage()) + "\n")


def _redacted(text: str) -> str:
    text, token = printable(scrubbed(text)), os.environ.get("HF_TOKEN")
    return text.replace(token, "[HF_TOKEN]") if token else text


def _scrubbed_record(*arguments: Any, **named: Any) -> logging.LogRecord:
    """httpx and the Hub's client log whole addresses, signed redirects too, to handlers that are not ours."""
    record = logging.LogRecord(*arguments, **named)
    with suppress(TypeError, ValueError):  # A handler reports arguments that do not fit their message.
        if (message := scrubbed(record.getMessage())) != record.getMessage():
            record.msg, record.args = message, ()
    return record


def start_logging(log_file: Path | None = None) -> None:
    """Read `.env`, where the environment is silent, then log to stderr and append to `log_file`."""
    for name, value in dotenv_values(".env", encoding="utf-8-sig").items():
        if name in _FROM_DOTENV and value:
            os.environ.setdefault(name, value)

    logging.setLogRecordFactory(_scrubbed_record)
    sys.excepthook = _log_crash if log_file else _print_crash
    terminal = logging.StreamHandler()
    terminal.setFormatter(_Redacting("%(message)s"))
    logger = logging.getLogger("tiertune")
    logger.handlers = [] if log_file and os.environ.get(IS_FOLLOWED) else [terminal]
    logger.propagate = False
    if log_file:
        log_file.parent.mkdir(parents=True, exist_ok=True)
        file = _LogFile(log_file, encoding="utf-8")
        file.setFormatter(_Redacting("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(file)
    # With AVX-512 it asks for a package whose kernels we do not use.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)

    level = (os.environ.get("LOG_LEVEL") or "INFO").upper()
    logger.setLevel(level if level in _LEVELS else "INFO")
    if level not in _LEVELS:
        logger.warning("LOG_LEVEL=%s is not one of %s; using INFO.", level, ", ".join(_LEVELS))


def _log_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    logging.getLogger("tiertune").critical("The job crashed.", exc_info=(kind, error, trace))


def _print_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    sys.stderr.write(_redacted("".join(traceback.format_exception(kind, error, trace))))
