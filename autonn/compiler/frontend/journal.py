"""The journal of one call: what the user's ops have returned in it so far.

An op that cannot be traced runs in Python, where it may do anything, such as take the next item of
an iterator. If its program then stops at a guard or an error, the call starts over by another way.
That way takes the op's results from the journal, so the op still runs only once.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from autonn.core.op import Op

Function = Callable[..., Any]


class Entry(NamedTuple):
    name: str
    result: object
    error: Exception | None


class Journal(threading.local):
    def __init__(self) -> None:
        self.done: list[Entry] = []
        self.waiting: deque[Entry] = deque()  # made by an earlier attempt at this call

    @contextmanager
    def new_call(self) -> Iterator[None]:
        outer = self.done, self.waiting
        try:
            self.done, self.waiting = [], deque()
            yield
        finally:
            self.done, self.waiting = outer

    def start_over(self) -> None:
        self.done, self.waiting = [], deque([*self.done, *self.waiting])

    def has_next(self, name: str) -> bool:
        return bool(self.waiting) and self.waiting[0].name == name

    def call(self, name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.has_next(name):
            entry = self.waiting.popleft()
        else:
            try:
                entry = Entry(name, function(*args, **kwargs), None)
            except Exception as error:
                entry = Entry(name, None, error)
        self.done.append(entry)
        if entry.error:
            raise entry.error
        return entry.result


journal = Journal()


def name_of_call(op: Op, function: Function) -> str:
    return op.name if function is op.forward else f"the gradient of {op.name}"


class Resumed:
    """As `context.trace`, this lets a plain call take results from the journal."""

    has_given_up = True

    def through(self, op: Op, function: Function) -> Function:
        name = name_of_call(op, function)
        return partial(journal.call, name, function) if journal.has_next(name) else function

    def host_input(self, function: Function, args: tuple[object, ...]) -> Any:
        return function(*args)
