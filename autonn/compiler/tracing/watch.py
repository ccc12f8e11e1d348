"""Finding the Python state that a function reads while it is traced.

A profile hook sees each piece of code just before it runs. Code can reach state only by the names
that it mentions, so `state` follows those: from globals, closures and arguments, through attributes
and containers.
"""

import builtins
import dis
import inspect
import os
import random
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.origins import LIBRARIES, is_users, package_of
from autonn.compiler.tracing import bytecode, understudies, unrepeatable
from autonn.compiler.tracing.binder import Binder
from autonn.compiler.tracing.places import ITEM
from autonn.compiler.tracing.unrepeatable import RANDOM_REMEDY, SUSPECTS, Generators
from autonn.core.context import context
from autonn.core.op import Op
from autonn.core.tensor import Tensor

_COMPUTES_NAMES = {"getattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_ASSIGNMENTS = {f"{a}_{b}" for a in ("STORE", "DELETE") for b in ("ATTR", "GLOBAL", "DEREF")}


class Watcher:
    """Owns the hook, and tells `state` the roots and the names that the code mentions."""

    def __init__(self, binder: Binder) -> None:
        self.binder, self.state, self.trace = binder, binder.state, binder.trace
        self.trace.hook, self.trace.watch = self._hook, self.watch
        self._scanned: dict[tuple[int, int], Any] = {}  # kept, so that their ids stay theirs
        self._searched = set(LIBRARIES)  # for generators
        self._generators = Generators()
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
        if self._generators.have_changed():
            self.trace.refuse_later("draws from a global random generator", RANDOM_REMEDY)
        self._catch_up()

    def _hook(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            key = id(frame.f_globals), id(frame.f_code)
            if key not in self._scanned and context.trace:
                self._scan(frame.f_code, frame.f_globals)
                self._scanned[key] = frame.f_globals, frame.f_code
        elif event == "c_call" and function.__name__ in SUSPECTS and context.trace:
            unrepeatable.check_builtin(self.trace, function, frame)

    def _scan(self, code: CodeType, namespace: dict[str, Any]) -> None:
        module = str(namespace.get("__name__"))
        if module.startswith(("autonn.nn", "autonn.optim")):
            self.trace.places.assigned.update(code.co_names)
        elif is_users(namespace):
            self._scan_users(code, namespace)
        else:
            self._scan_library(code, namespace, package_of(module))
            return
        self.state.names.update(code.co_names, [code.co_name])
        self._catch_up()

    def _scan_library(self, code: CodeType, namespace: dict[str, Any], package: str) -> None:
        """A library is taken to be pure, but for these."""
        unrepeatable.check_library_code(self.trace, code, package)
        if package == "os" and code.co_qualname.startswith("_Environ."):
            self.state.add(os.environ._data, "os.environ")  # type: ignore[attr-defined]
        elif package not in LIBRARIES:
            self.state.libraries.add(package)
            self._generators.watch(namespace.get(name) for name in code.co_names)
        if package in ("os", "logging") or package not in self._searched:
            self._catch_up()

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
        if not {"setdefault", "update"}.isdisjoint(code.co_names):
            places.assigned.add(ITEM)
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
                self._generators.watch([random, np.random, *vars(sys.modules[package]).values()])
        # Other threads use the global generators too, so blame only code that could have.
        if "random" in self.state.names or "random" in self.state.libraries:
            self._generators.watch([random, np.random])
