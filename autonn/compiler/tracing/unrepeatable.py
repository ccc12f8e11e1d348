"""Noticing what only the traced call would do: read the clock, use a file, draw, start a thread."""

import io
import os
import pickle
import random
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.tracing.facts import namespace_of
from autonn.compiler.tracing.trace import Trace

RANDOM_REMEDY = "Use an.rand or an.randn"
_OUTSIDE = "Do that outside, and pass the result as an array"
_CALLS = {
    "input", "globals", "eval", "exec", "datetime.now", "datetime.today", "datetime.utcnow",
    "date.today",
}  # fmt: skip
_LOOKS_AT_FILES = {open, os.stat, os.lstat, os.listdir, os.scandir, os.mkdir, os.remove, os.unlink}
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# These use files for purposes of their own, and no result depends on it.
_BYSTANDERS = {"importlib", "linecache", "logging", "warnings", "_py_warnings", "inspect"}
_CONCURRENCY = {"threading", "concurrent", "multiprocessing"}

# The names of the built-in functions that are worth a closer look.
SUSPECTS = {name.rpartition(".")[2] for name in (*_CALLS, *dir(time))}
SUSPECTS |= {"cache_clear", "seed", "urandom", "write", *(f.__name__ for f in _LOOKS_AT_FILES)}


def check_builtin(trace: Trace, function: Any, caller: FrameType) -> None:
    """Look at a function written in C, just before it runs."""
    name, owner = function.__name__, function.__self__
    if name == "write" and (isinstance(owner, _FILES) or owner in (sys.stdout, sys.stderr)):
        _refuse_writing(trace)
    elif function in _LOOKS_AT_FILES:
        _refuse_at_any_depth(trace, "opens a file or a folder", _OUTSIDE)
    elif function is os.urandom or (
        caller.f_code is random.Random.seed.__code__ and caller.f_locals["a"] is None
    ):
        _refuse_at_any_depth(trace, "seeds a random generator", RANDOM_REMEDY)
    elif origins.is_users(caller.f_globals):
        if name == "cache_clear":
            trace.refuse_later("clears a cache", "Do that outside")
        elif function.__qualname__ in _CALLS or origins.is_clock(function):
            trace.refuse_later(f"calls {name}()", _OUTSIDE)


def check_library_code(trace: Trace, code: CodeType, package: str) -> None:
    """Look at a library's Python function, just before it runs."""
    if package in _CONCURRENCY and code.co_name in ("start", "submit", "map"):
        trace.refuse(  # at once, since that work might wait for this trace
            "The function hands work to another thread or process, which a compiled call would "
            "not repeat. Compile that work itself."
        )
    if code.co_qualname in (f"{type(x).__name__}.write" for x in (sys.stdout, sys.stderr)):
        _refuse_writing(trace)  # as in a notebook


def _refuse_writing(trace: Trace) -> None:
    _refuse_at_any_depth(trace, "writes to a file", "Use print, or do it outside")


def _refuse_at_any_depth(trace: Trace, cause: str, remedy: str) -> None:
    if not origins.callers() & _BYSTANDERS:
        trace.refuse_later(cause, remedy)


class Generators:
    """Random generators that libraries keep. No hook sees a draw, so their states are compared."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, bytes]] = {}

    def watch(self, things: Iterable[Any]) -> None:
        """Note the state of any generator among `things` and their attributes."""
        for thing in things:
            is_instance = not isinstance(thing, type | ModuleType) and type(thing).__dictoffset__
            for part in (thing, *(namespace_of(thing).values() if is_instance else ())):
                is_global = part is random or part is sys.modules.get("numpy.random")
                if (is_global or origins.is_generator(part)) and id(part) not in self._states:
                    self._states[id(part)] = part, _state_of(part)

    def have_changed(self) -> bool:
        return any(_state_of(generator) != state for generator, state in self._states.values())


def _state_of(generator: Any) -> bytes:
    read = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    with suppress(Exception):  # pickle raises whatever the object does
        state = read() if read else generator
        return pickle.dumps(np.asarray(state) if hasattr(state, "__array__") else state)
    return b""
