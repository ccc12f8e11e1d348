"""Finding the Python state that a function reads while it is traced.

A profile hook sees each piece of code just before it runs. Code can reach state only by the names
that it mentions, so `state` follows those: from globals, closures and arguments, through attributes
and containers.
"""

import builtins
import dis
import inspect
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

from autonn.compiler import bytecode, origins, understudies
from autonn.compiler.arguments import Binder
from autonn.compiler.facts import namespace_of
from autonn.compiler.origins import LIBRARIES, is_users, package_of
from autonn.compiler.places import ITEM
from autonn.compiler.understudies import RANDOM_REMEDY
from autonn.core.context import context
from autonn.core.op import Op
from autonn.core.tensor import Tensor

_COMPUTES_NAMES = {"getattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_UNREPEATABLE = {
    "input", "globals", "eval", "exec", "datetime.now", "datetime.today", "datetime.utcnow",
    "date.today",
}  # fmt: skip
_SUSPECTS = {name.rpartition(".")[2] for name in (*_UNREPEATABLE, *dir(time))}
_LOOKS_AT_FILES = {open, os.stat, os.lstat, os.listdir, os.scandir, os.mkdir, os.remove, os.unlink}
_SUSPECTS |= {"cache_clear", "seed", "urandom", "write", *(f.__name__ for f in _LOOKS_AT_FILES)}
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# These use files for purposes of their own, and no result depends on it.
_BYSTANDERS = {"importlib", "linecache", "logging", "warnings", "_py_warnings", "inspect"}
_ASSIGNMENTS = {f"{a}_{b}" for a in ("STORE", "DELETE") for b in ("ATTR", "GLOBAL", "DEREF")}
_CONCURRENCY = {"threading", "concurrent", "multiprocessing"}
_NO_THREADS = (
    "The function hands work to another thread or process, which a compiled call would not "
    "repeat. Compile that work itself."
)
_OUTSIDE = "Do that outside, and pass the result as an array"
_WRITES = "writes to a file", "Use print, or do it outside"


class Watcher:
    def __init__(self, binder: Binder) -> None:
        self.binder, self.state, self.trace = binder, binder.state, binder.trace
        self.trace.hook, self.trace.watch = self._hook, self.watch
        self._scanned: set[tuple[int, int]] = set()
        self._kept: list[Any] = []  # so that the ids above stay theirs
        self._searched = set(LIBRARIES)  # for generators
        self._generators: dict[int, tuple[Any, bytes]] = {}
        for kind in (Tensor, Op):
            self.watch(kind, kind.__name__)
        for holder, name in understudies.ALWAYS_CAST:
            self.state.add_variable(holder, name, name)

    def watch(self, thing: Any, path: str) -> None:
        """Check what can be reached from `thing`, now and as more names turn up."""
        self.state.add(thing, path)
        self.trace.unobserved(self._catch_up)

    def finish(self) -> None:
        sys.setprofile(None)
        if not self._scanned:
            self.trace.refuse_later("ran unobserved in a debugger's hook", "Call it once outside")
        if any(_state_of(generator) != state for generator, state in self._generators.values()):
            self.trace.refuse_later("draws from a global random generator", RANDOM_REMEDY)
        self._catch_up()

    def _hook(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            key = id(frame.f_globals), id(frame.f_code)
            if key not in self._scanned and context.tracer:
                self._scanned.add(key)
                self._kept += [frame.f_globals, frame.f_code]
                self._scan(frame.f_code, frame.f_globals)
        elif event == "c_call" and function.__name__ in _SUSPECTS and context.tracer:
            self._check_builtin(function, frame)

    def _check_builtin(self, function: Any, frame: FrameType) -> None:
        name, owner = function.__name__, function.__self__
        if name == "write" and (isinstance(owner, _FILES) or owner in _streams()):
            self._refuse_at_any_depth(*_WRITES)
        elif name == "cache_clear" and is_users(frame.f_globals):
            self.trace.refuse_later("clears a cache", "Do that outside")
        elif function in _LOOKS_AT_FILES:
            self._refuse_at_any_depth("opens a file or a folder", _OUTSIDE)
        elif function is os.urandom or (
            frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        ):
            self._refuse_at_any_depth("seeds a random generator", RANDOM_REMEDY)
        elif (
            function.__qualname__ in _UNREPEATABLE
            or (function.__module__ == "time" and function.__name__ != "sleep")
        ) and is_users(frame.f_globals):
            self.trace.refuse_later(f"calls {name}()", _OUTSIDE)

    def _refuse_at_any_depth(self, cause: str, remedy: str) -> None:
        if not origins.callers() & _BYSTANDERS:
            self.trace.refuse_later(cause, remedy)

    def _scan(self, code: CodeType, namespace: dict[str, Any]) -> None:
        module = str(namespace.get("__name__"))
        if module.startswith(("autonn.nn", "autonn.optim")):
            self.trace.places.assigned.update(code.co_names)
        elif is_users(namespace):
            self._scan_users(code, namespace)
        else:
            if self._scan_librarys(code, namespace, package_of(module)):
                self._catch_up()
            return
        self.state.names.update(code.co_names, [code.co_name])
        self._catch_up()

    def _scan_librarys(self, code: CodeType, namespace: dict[str, Any], package: str) -> bool:
        """A library is taken to be pure, but for these. Say whether there is more to follow."""
        if package in _CONCURRENCY and code.co_name in ("start", "submit", "map"):
            self._scanned.remove((id(namespace), id(code)))  # an op may take this refusal back
            self.trace.refuse(_NO_THREADS)  # at once, since that work might wait for this trace
        elif package == "os" and code.co_qualname.startswith("_Environ."):
            self.state.add(os.environ._data, "os.environ")  # type: ignore[attr-defined]
        elif code.co_qualname in (f"{type(stream).__name__}.write" for stream in _streams()):
            self._refuse_at_any_depth(*_WRITES)  # as in a notebook
        elif package not in LIBRARIES:
            self.state.libraries.add(package)
            self._watch_generators(namespace.get(name) for name in code.co_names)
        return package in ("os", "logging") or package not in self._searched

    def _scan_users(self, code: CodeType, namespace: dict[str, Any]) -> None:
        state, places = self.state, self.trace.places
        state.users_names.update(code.co_names)
        texts = [constant for constant in code.co_consts if type(constant) is str]
        for text in texts:
            state.add_text(text)
        if not {"modules", "import_module"}.isdisjoint(code.co_names):  # found by their names
            for name in sys.modules.keys() & {namespace.get("__name__"), *texts}:
                state.add(sys.modules[name], name)
        state.has_computed_names |= not _COMPUTES_NAMES.isdisjoint(code.co_names)
        places.assigns_any |= not {"setattr", "vars", "__dict__"}.isdisjoint(code.co_names)
        places.assigned.add(code.co_name)  # as a cached_property does
        self.binder.compares_identity |= not {"id", "is_", "is_not"}.isdisjoint(code.co_names)
        for instruction in dis.get_instructions(code):
            self._scan_instruction(instruction, namespace, code.co_name != "<module>")
        for name in bytecode.UNDERSTUDIES.keys() & set(code.co_names):  # they may get new meanings
            state.add_variable(namespace, name, name)
        is_missed = "type" not in namespace and bytecode.calls_of(code, ["type"])
        if (
            is_missed
            and code.co_flags & inspect.CO_OPTIMIZED
            and "importlib" not in origins.callers()
        ):
            self.trace.refuse_later("calls type() where a stand-in would show", "Use isinstance")

    def _scan_instruction(
        self, instruction: dis.Instruction, namespace: Any, is_nested: bool
    ) -> None:
        name, operation = instruction.argval, instruction.opname
        if operation in _ASSIGNMENTS or operation == "STORE_SUBSCR":
            self.trace.places.assigned.add(name or ITEM)
        if operation.endswith("_GLOBAL") or (operation == "LOAD_NAME" and is_nested):  # in a class
            self.state.add_variable(namespace, name, name)
            if name not in namespace:
                self.state.add_variable(vars(builtins), name, name)
        elif operation == "IMPORT_NAME":
            self.state.add_variable(vars(builtins), "__import__", "import")
        elif operation == "MATCH_CLASS":
            self.state.has_computed_names = True
        elif operation == "IS_OP":
            self.binder.compares_identity = True

    def _catch_up(self) -> None:
        if "logging" in sys.modules:
            for name in self.state.names.intersection(understudies.LOGGING):
                self.state.add_variable(sys.modules["logging"].Logger, name, f"Logger.{name}")
        self.state.catch_up()
        for package in self.state.libraries - self._searched:
            self._searched.add(package)
            if package in sys.modules and not is_users(vars(sys.modules[package])):
                self._watch_generators([random, np.random, *vars(sys.modules[package]).values()])
        # Other threads use the global generators too, so blame only code that could have.
        if "random" in self.state.names or "random" in self.state.libraries:
            self._watch_generators([random, np.random])

    def _watch_generators(self, things: Iterable[Any]) -> None:
        for thing in things:
            is_instance = not isinstance(thing, type | ModuleType) and type(thing).__dictoffset__
            for part in (thing, *(namespace_of(thing).values() if is_instance else ())):
                is_global = part is random or part is sys.modules.get("numpy.random")
                if (is_global or origins.is_generator(part)) and id(part) not in self._generators:
                    self._generators[id(part)] = part, _state_of(part)


def _streams() -> tuple[Any, Any]:
    return sys.stdout, sys.stderr


def _state_of(generator: Any) -> bytes:
    read = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    with suppress(Exception):  # pickle raises whatever the object does
        state = read() if read else generator
        return pickle.dumps(np.asarray(state) if hasattr(state, "__array__") else state)
    return b""
