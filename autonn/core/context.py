"""What the current thread is doing: recording or not, inside which module, under `jit` or not."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


class Context(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.scope: Any = None  # set by modules and copied into nodes; the engine never reads it
        self.tracer: Any = None  # set while `jit` records a function


context = Context()


@contextmanager
def recording(is_on: bool) -> Iterator[None]:
    before, context.recording = context.recording, is_on
    try:
        yield
    finally:
        context.recording = before


def no_grad() -> _GeneratorContextManager[None]:
    """Stop recording in this thread, as a `with` block or as the decorator `@no_grad()`.

    >>> x = an.Parameter(3.0)
    >>> with an.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return recording(False)


def host_input(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark a source of ever-changing values, which a compiled program must call on every run.

    For the same arguments, `function` must always return the same shape and dtype.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        return context.tracer.host_input(function, args) if context.tracer else function(*args)

    return call
