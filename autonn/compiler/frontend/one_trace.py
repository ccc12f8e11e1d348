"""One function is traced at a time, since a trace changes the class `Tensor` for a while."""

import os
import threading
from collections.abc import Callable

LONGEST_WAIT = 5  # seconds; the traced function may be waiting for this very thread, inside an op


class OneTrace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._stop: Callable[[], None] | None = None

    def begin(self, stop: Callable[[], None]) -> bool:
        """Whether this thread may trace now. `stop` takes that trace down."""
        if not self._lock.acquire(blocking=False):
            return False
        self._thread, self._stop = threading.get_ident(), stop
        return True

    def wait(self) -> bool:
        """Wait for another thread's trace to end, and say whether it has."""
        lock = self._lock
        if self._thread == threading.get_ident() or not lock.acquire(timeout=LONGEST_WAIT):
            return False
        lock.release()
        return True

    def end(self) -> None:
        if self._thread == threading.get_ident():
            self._thread = self._stop = None
            self._lock.release()

    def after_fork(self) -> None:
        """A child has lost the thread that was tracing, so it takes that trace down itself."""
        if self._thread != threading.get_ident():
            if self._stop:
                self._stop()
            self._lock, self._thread, self._stop = threading.Lock(), None, None


one_trace = OneTrace()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_trace.after_fork)
