"""What the current thread is doing: recording or not, inside which module, under `jit` or not."""

import functools
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar

Result = TypeVar("Result")


class Context(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.outer_recording: list[bool] = []  # for each enclosing no_grad() to restore
        self.scope: Any = None  # set by modules and copied into nodes; the engine never reads it
        self.trace: Any = None  # set while `jit` records a function


context = Context()


class Recording(ContextDecorator):
    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on

    def __enter__(self) -> None:
        context.outer_recording.append(context.recording)
        context.recording = self.is_on

    def __exit__(self, *exception: object) -> None:
        context.recording = context.outer_recording.pop()


def no_grad() -> Recording:
    """Stop recording in this thread, as a `with` block or as the decorator `@no_grad()`.

    >>> x = an.Parameter(3.0)
    >>> with an.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return Recording(False)


def host_input(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark a function that a compiled program must call on every run, such as a random draw.

    For the same arguments, it must always return the same shape and dtype, or always None.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        return context.trace.host_input(function, args) if context.trace else function(*args)

    return call
