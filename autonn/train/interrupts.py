"""Holding Ctrl-C back, so that it cannot stop a step with half of the parameters updated."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferring_interrupts() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C back until the yielded function is called. A second one does not wait."""
    handler: Any = signal.getsignal(signal.SIGINT)
    pending: list[Any] = []

    def hold(*arguments: Any) -> None:
        pending.append(arguments)
        if len(pending) > 1:
            release()

    def release() -> None:
        if pending:
            arguments = pending.pop()
            pending.clear()
            handler(*arguments)

    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield release  # no interrupt comes here
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield release
    finally:
        signal.signal(signal.SIGINT, handler)
        release()
