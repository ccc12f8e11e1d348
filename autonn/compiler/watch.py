"""Finding the Python state that a function reads while it is traced.

A profile hook sees each piece of code just before it runs. Code can reach state only by the names
that it mentions, so `state` follows those: from globals, closures and arguments, through attributes
and containers. Everything found on the way must be the same in later calls.
"""

import dis
import os
import pickle
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.origins import LIBRARIES, is_users, package_of
from autonn.compiler.source import Source
from autonn.compiler.state import State
from autonn.core.context import context

_COMPUTES_NAMES = {"getattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_UNREPEATABLE = {
    "input", "globals", "eval", "exec", "datetime.now", "datetime.today", "datetime.utcnow",
    "date.today",
}  # fmt: skip
# These read files for purposes of their own, and no result depends on it.
_BYSTANDERS = {"importlib", "_frozen_importlib", "linecache", "logging", "warnings"}
_CONCURRENCY = {"threading", "concurrent", "multiprocessing"}
_RANDOM_REMEDY = "Use an.rand or an.randn"


class Watcher:
    def __init__(self, source: Source) -> None:
        self.state = State(source, self._refuse)
        self.refusal: TraceError | None = None
        self._scanned: set[Any] = set()
        self._imported: list[str] = []
        self._may_draw = False

    def watch(self, thing: Any, path: str) -> None:
        """Check what can be reached from `thing`, now and as more names turn up."""
        self.state.add(thing, path)
        self.state.catch_up()

    @contextmanager
    def installed(self) -> Iterator[None]:
        before, generators = sys.getprofile(), _global_generators()
        sys.setprofile(self._hook)
        try:
            yield
        finally:
            sys.setprofile(before if callable(before) else None)
            if hasattr(before, "enable"):  # cProfile before Python 3.12
                before.enable()  # type: ignore[union-attr]
        if not self._scanned:
            self._refuse("ran inside a debugger's hook, unobserved", "Call it once outside")
        if self._may_draw and _global_generators() != generators:
            self._refuse("draws from a global random generator", _RANDOM_REMEDY)
        self._catch_up()

    def _refuse(self, cause: str, remedy: str) -> None:
        # Raising inside a profile hook would only switch the hook off.
        message = f"The function {cause}, which a compiled call would not repeat. {remedy}."
        self.refusal = self.refusal or TraceError(message + user_line())

    def _hook(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if context.tracer and self._is_new((id(frame.f_globals), frame.f_code)):
                self._scan(frame.f_code, frame.f_globals)
        elif event == "c_call" and context.tracer:
            self._check_builtin(function, frame)

    def _is_new(self, key: Any) -> bool:
        count = len(self._scanned)
        self._scanned.add(key)
        return len(self._scanned) > count

    def _check_builtin(self, function: Any, frame: FrameType) -> None:
        remedy = "Do that outside, and pass the result as an array"
        if function is open or function is os.urandom:  # however deep inside a library
            callers = {package_of(f.f_globals.get("__name__")) for f in _frames_in_trace(frame)}
            if callers & _BYSTANDERS:
                return
            if function is open:
                self._refuse("opens a file", remedy)
            else:
                self._refuse("seeds a random generator", _RANDOM_REMEDY)
        elif (
            function.__qualname__ in _UNREPEATABLE
            or (function.__module__ == "time" and function.__name__ != "sleep")
        ) and is_users(frame.f_globals):
            self._refuse(f"calls {function.__name__}()", remedy)

    def _scan(self, code: CodeType, namespace: dict[str, Any]) -> None:
        module, state, is_own = str(namespace.get("__name__")), self.state, is_users(namespace)
        if package_of(module) in _CONCURRENCY and code.co_name in ("start", "submit", "map"):
            self._refuse("hands work to another thread or process", "Compile what that runs")
        # Other threads use the global generators too, so blame only code that could have.
        self._may_draw |= (
            "random" in code.co_names if is_own else package_of(module) not in LIBRARIES
        )
        if not (is_own or module.startswith(("autonn.nn", "autonn.optim"))):
            return
        state.names.update(code.co_names, [code.co_name])
        if is_own:
            state.texts.update(text for text in code.co_consts if isinstance(text, str))
            state.has_computed_names |= not _COMPUTES_NAMES.isdisjoint(code.co_names)
            for instruction in dis.get_instructions(code):
                self._scan_instruction(instruction, namespace)
        self._catch_up()

    def _scan_instruction(self, instruction: dis.Instruction, namespace: dict[str, Any]) -> None:
        name = instruction.argval
        if instruction.opname.endswith("_GLOBAL") and self._is_new((id(namespace), name)):
            self.state.add_entry(namespace, name, name)
        elif instruction.opname == "IMPORT_NAME":  # absolute or relative
            self._imported += [name, f"{namespace.get('__package__')}.{name}".rstrip(".")]
        elif instruction.opname == "MATCH_CLASS":
            self.state.has_computed_names = True

    def _catch_up(self) -> None:
        for name in self._imported:  # each time, since a module exists only once its import has run
            self.state.add(sys.modules.get(name), name)
        self.state.catch_up()


def _frames_in_trace(frame: FrameType) -> Iterator[FrameType]:
    for caller, _ in traceback.walk_stack(frame):
        if caller.f_globals.get("__name__") == "autonn.compiler.record":
            return
        yield caller


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
