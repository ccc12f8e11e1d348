"""The Python state that a function read while it was traced, as checks to make on every call.

A profile hook sees each piece of code just before it runs. Code can only reach state by the names
that it mentions, so we follow those names: from its globals, closure and arguments, through
attributes and containers. Everything found on the way must be the same in later calls.
"""

import argparse
import dis
import functools
import inspect
import operator
import os
import pickle
import random
import site
import sys
import sysconfig
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autonn.compiler.errors import LIBRARIES, TraceError, package_of, user_line
from autonn.compiler.source import ABSENT, Fact, Source
from autonn.core.context import context
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor

IMMUTABLE = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_TRANSPARENT = (SimpleNamespace, argparse.Namespace, dict, *_COLLECTIONS)
_WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_UNREPEATABLE = {
    time.time, time.time_ns, time.perf_counter, time.perf_counter_ns, time.monotonic,
    open, input, globals, eval, exec,
}  # fmt: skip


def fingerprint(thing: Any) -> Any:
    """Something that is equal for two objects only if they hold the same."""
    if type(thing) is np.ndarray and not thing.dtype.hasobject:
        return thing.shape, thing.dtype, thing.tobytes()
    return pickle.dumps(thing)


def same(value: Any, known: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for NaN."""
    return type(value) is type(known) and repr(value) == repr(known)


def is_immutable(thing: Any) -> bool:
    return type(thing) in IMMUTABLE or isinstance(thing, np.number | np.bool | np.dtype)


class Watcher:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.checks: list[str] = []
        self.facts: list[Fact] = []
        self.seen: dict[int, Any] = {}
        self.refusal: TraceError | None = None
        self._names: set[str] = set()  # the attributes that any code so far has mentioned
        self._reads_any_attribute = False
        self._holders: list[tuple[Any, str, set[str]]] = []  # with the attributes still unwatched
        self._queue: deque[tuple[Any, str]] = deque()
        self._scanned: set[Any] = set()

    def watch(self, thing: Any, path: str) -> None:
        """Check what can be reached from `thing`, now and as more names turn up."""
        self._queue.append((thing, path))
        self._catch_up()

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
        if _global_generators() != generators:
            self._refuse("draws from a global random generator", "Use an.rand or an.randn")

    def _refuse(self, cause: str, remedy: str, frame: FrameType | None = None) -> None:
        # Raising inside a profile hook would only switch the hook off.
        message = f"The function {cause}, which a compiled call would not repeat. {remedy}."
        self.refusal = self.refusal or TraceError(message + user_line(frame))

    # Following the code

    def _hook(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if context.tracer and self._is_new((id(frame.f_globals), frame.f_code)):
                self._scan(frame.f_code, frame.f_globals)
        elif event == "c_call" and context.tracer:
            if function is os.urandom:
                self._refuse("seeds a random generator", "Use an.rand or an.randn", frame)
            elif function in _UNREPEATABLE and _is_users(frame.f_globals):
                remedy = "Do that outside, and pass the result as an array"
                self._refuse(f"calls {function.__name__}()", remedy, frame)

    def _is_new(self, key: Any) -> bool:
        count = len(self._scanned)
        self._scanned.add(key)
        return len(self._scanned) > count

    def _scan(self, code: CodeType, namespace: dict[str, Any]) -> None:
        is_users = _is_users(namespace)
        if not (
            is_users or str(namespace.get("__name__")).startswith(("autonn.nn", "autonn.optim"))
        ):
            return
        self._names.update(code.co_names, [code.co_name])
        self._names.update(text for text in code.co_consts if isinstance(text, str))
        if is_users:
            self._reads_any_attribute |= not _ANY_ATTRIBUTE.isdisjoint(code.co_names)
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if instruction.opname.endswith("_GLOBAL") and self._is_new((id(namespace), name)):
                    self._watch_entry(namespace, name, name)
                elif instruction.opname == "IMPORT_NAME" and name in sys.modules:
                    self._queue.append((sys.modules[name], name))
        self._catch_up()

    def _catch_up(self) -> None:
        while True:
            while self._queue:
                thing, path = self._queue.popleft()
                if not is_immutable(thing) and id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    self._visit(thing, path)
            for holder, path, unwatched in self._holders:
                names = unwatched & self._names
                if self._reads_any_attribute and _takes_computed_names(holder):
                    names |= {name for name in unwatched if not name.startswith(("__", "_abc"))}
                for name in sorted(names):
                    unwatched.remove(name)
                    self._watch_attribute(holder, name, f"{path}.{name}")
            if not self._queue:
                return

    # Following the data

    def _visit(self, thing: Any, path: str) -> None:
        if thing is ABSENT or isinstance(thing, CodeType):
            return
        if isinstance(thing, Tensor) and not hasattr(thing, "__dict__"):
            return  # its shadow knows what was read
        if isinstance(thing, ModuleType | type):
            self._visit_namespace(thing, path)
            return
        if isinstance(thing, FunctionType):
            self._visit_function(thing, path)
        elif isinstance(thing, (dict, *_COLLECTIONS)):
            self._visit_collection(thing, path)
        if callable(thing) or hasattr(type(thing), "__get__"):
            wrapped = (name for name in _WRAPPED if _has_own(thing, name))
            self._queue.extend((getattr(thing, name), path) for name in wrapped)
        elif not (isinstance(thing, _TRANSPARENT) or _is_open(type(thing))):
            self._watch_content(thing, path)
            return
        self._visit_instance(thing, path)

    def _visit_namespace(self, holder: ModuleType | type, path: str) -> None:
        if isinstance(holder, ModuleType):
            package = package_of(holder.__name__)
            if _is_users(vars(holder)) or package not in LIBRARIES:
                self._hold(holder, path)
            return
        self._queue.extend((base, base.__name__) for base in holder.__bases__)
        if _is_users(_module_of(holder)):
            self._hold(holder, path)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        if not _is_users(function.__globals__) and hasattr(function, "report"):
            return  # a compiled function, of which only the one that it wraps will run
        if _is_users(function.__globals__):
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    expression = f"{self.source.refer(function)}.{name}"
                    self._watch_value(expression, getattr(function, name), f"{path}.{name}")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            try:
                self._watch_value(
                    f"{self.source.refer(cell)}.cell_contents", cell.cell_contents, name
                )
            except ValueError:  # not assigned yet, so this trace has not read it
                continue

    def _visit_collection(self, collection: Any, path: str) -> None:
        refer = self.source.refer
        items = list(collection.items() if isinstance(collection, dict) else enumerate(collection))
        if not isinstance(collection, tuple | frozenset):
            self._watch_length(collection, path)
        if isinstance(collection, dict | set | deque):  # their order can change as well
            members = f"{refer(collection)}, {refer(list(collection))}"
            self._check(f"all(map({refer(operator.is_)}, {members}))", path)
        for key, item in items:
            if isinstance(collection, dict):
                self._watch_entry(collection, key, f"{path}[{key!r}]")
                continue
            if isinstance(collection, list):
                self.facts.append(Fact("item", collection, key, item, path))
            if not is_immutable(item):
                self._queue.append((item, f"{path}[{key}]"))

    def _watch_length(self, collection: Any, path: str) -> None:
        if isinstance(collection, dict | list):
            self.facts.append(Fact("length", collection, None, len(collection), path))
        else:
            self._check(f"len({self.source.refer(collection)}) == {len(collection)}", path)

    def _visit_instance(self, thing: Any, path: str) -> None:
        self._queue.append((type(thing), type(thing).__name__))
        if isinstance(thing, Op):
            self._names.update(["forward", "vjps"])
        if _is_open(type(thing)) or isinstance(thing, (FunctionType, *_TRANSPARENT)):
            self._hold(thing, path)

    def _hold(self, holder: Any, path: str) -> None:
        attributes = getattr(holder, "__dict__", {})
        names = {name for name in attributes if name not in _BOOKKEEPING}
        if not isinstance(holder, type | ModuleType):
            names.update(_slots_of(type(holder)))
            # Modules find their layers and parameters by looking, not by name.
            self._names.update(name for name in attributes if _holds_parameters(attributes[name]))
        if hasattr(holder, "__dict__") and not isinstance(holder, ModuleType | FunctionType):
            self._watch_length(attributes, path)
        self._holders.append((holder, path, names))

    def _watch_attribute(self, holder: Any, name: str, path: str) -> None:
        if name in getattr(holder, "__dict__", {}):
            self._watch_entry(vars(holder), name, path)
        else:
            arguments = ", ".join(map(self.source.refer, [holder, name, ABSENT]))
            self._watch_value(f"getattr({arguments})", getattr(holder, name, ABSENT), path)

    def _watch_entry(self, mapping: Mapping[Any, Any], key: Any, path: str) -> None:
        value, refer = mapping.get(key, ABSENT), self.source.refer
        # An equal number or string may be another object, so for those, identity is too strict.
        if isinstance(mapping, dict) and (value is None or not is_immutable(value)):
            self.facts.append(Fact("entry", mapping, key, value, path))
            self._queue.append((value, path))
        else:
            self._watch_value(f"{refer(mapping)}.get({refer(key)}, {refer(ABSENT)})", value, path)

    def _watch_value(self, expression: str, value: Any, path: str) -> None:
        known = self.source.refer(value)
        condition = f"{expression} is {known}"
        if is_immutable(value):
            condition += f" or {self.source.refer(same)}({expression}, {known})"
        self._check(condition, path)
        self._queue.append((value, path))

    def _watch_content(self, thing: Any, path: str) -> None:
        try:
            known = fingerprint(thing)
        except Exception:  # pickle raises whatever the object does
            cause = f"uses {path}, a {type(thing).__name__} whose state cannot be checked"
            self._refuse(cause, "Use it outside, and pass what it gives as an array")
            return
        refer = self.source.refer
        self._check(f"{refer(fingerprint)}({refer(thing)}) == {refer(known)}", path)

    def _check(self, condition: str, path: str) -> None:
        self.checks.append(self.source.check(condition, f"{path} changed"))


_BOOKKEEPING = {"__dict__", "__weakref__", "__annotations__", "__doc__", "__module__", "report"}


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


@functools.cache
def _installed_directories() -> tuple[str, ...]:
    found = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return tuple(os.path.join(path, "") for path in found if path != sys.prefix)


def _is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are the user's, or those of a library that builds on autonn."""
    name = namespace.get("__name__")
    if package_of(name) in ("autonn", "numpy"):
        return False
    file = namespace.get("__file__")
    if file is None:
        return package_of(name) not in LIBRARIES
    if not str(file).startswith(_installed_directories()):
        return True
    return any(_comes_from_autonn(value) for value in list(namespace.values()))


def _comes_from_autonn(thing: Any) -> bool:
    if type(thing) is ModuleType:
        return package_of(thing.__name__) == "autonn"
    owner = thing if type(thing) in (type, FunctionType) else type(thing)
    return package_of(owner.__module__) == "autonn"


def _module_of(kind: type) -> Mapping[str, Any]:
    module = sys.modules.get(kind.__module__)
    return vars(module) if module else {}


def _is_open(kind: type) -> bool:
    """Whether instances are read only by code that we follow, and so only by names that we see."""
    return _comes_from_autonn(kind) or _is_users(_module_of(kind))


def _takes_computed_names(holder: Any) -> bool:
    return not isinstance(holder, ModuleType) or _is_users(vars(holder))


def _has_own(thing: Any, name: str) -> bool:
    found = inspect.getattr_static(thing, name, ABSENT)  # never through the user's __getattr__
    return found is not ABSENT and not isinstance(found, property | FunctionType)


def _slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if _is_open(base) and base is not Tensor
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _holds_parameters(thing: Any, depth: int = 8) -> bool:
    if isinstance(thing, (dict, *_COLLECTIONS)):
        items = thing.values() if isinstance(thing, dict) else thing
        return depth > 0 and any(_holds_parameters(item, depth - 1) for item in items)
    return isinstance(thing, Parameter) or hasattr(type(thing), "named_parameters")
