"""`torch.compile` imports its compiler when it decorates a function, whether or not that is ever called."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any
from unittest import mock

import torch


def compiling_on_first_call() -> AbstractContextManager[object]:
    """For an import of bitsandbytes, whose seldom used fallbacks otherwise cost every job seconds."""
    compile_now = torch.compile

    def compile_later(function: Callable[..., Any] | None = None, **options: Any) -> Callable[..., Any]:
        if function is None:
            return lambda function: compile_later(function, **options)
        compiled = cache(lambda: compile_now(function, **options))
        return wraps(function)(lambda *arguments, **named: compiled()(*arguments, **named))

    return mock.patch.object(torch, "compile", compile_later)
