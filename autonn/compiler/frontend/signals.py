"""Signal handlers run in the middle of a call, but they are no part of it."""

import itertools
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_SIGNALS = sorted(signal.valid_signals())


@contextmanager
def handlers_inside(surrounding: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """For a while, each of the user's handlers runs inside `surrounding()`."""
    is_main = threading.current_thread() is threading.main_thread()  # no other thread gets signals
    found = ((number, signal.getsignal(number)) for number in _SIGNALS if is_main)
    handlers: dict[int, Any] = {
        number: x for number, x in found if callable(x) and x is not signal.default_int_handler
    }

    def handle(number: int, frame: object) -> None:
        with surrounding():
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, handle)
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)


def is_from_handler(error: BaseException) -> bool:
    """Whether a handler raised this, as for a timeout. A handler gets the frame that it stops."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for outer, frame in itertools.pairwise(frames):
        variables = list(frame.f_locals.values())
        starred = (item for x in variables if type(x) is tuple for item in x)
        if any(x is outer for x in (*variables, *starred)):
            return True
    return False
