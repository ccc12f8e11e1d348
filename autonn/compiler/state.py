"""Python objects as checks: all that can be reached from a root by the names known so far."""

import _thread
import argparse
import functools
import gc
import inspect
import operator
import pickle
from collections import deque
from collections.abc import Callable
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.source import ABSENT, Fact, Source
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor

_IMMUTABLE = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_TRANSPARENT = (SimpleNamespace, argparse.Namespace, *_COLLECTIONS)
_STATELESS = (CodeType, np.ufunc, _thread.LockType, _thread.RLock)
_STATELESS_BASES = ("abc", "builtins", "collections.abc", "contextlib", "enum", "typing")
_WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")


def fingerprint(thing: Any) -> Any:
    """Something that is equal for two objects only if they hold the same."""
    if type(thing) is np.ndarray and not thing.dtype.hasobject:
        return thing.shape, thing.dtype, thing.tobytes()
    return pickle.dumps(thing)


def _same(value: Any, known: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for NaN."""
    return type(value) is type(known) and repr(value) == repr(known)


def is_immutable(thing: Any) -> bool:
    if type(thing) is slice:
        return all(map(is_immutable, (thing.start, thing.stop, thing.step)))
    return type(thing) in _IMMUTABLE or issubclass(type(thing), (np.number, np.bool, np.dtype))


def still_gives(source: Source, expression: str, value: Any) -> str:
    """The condition that `expression` gives `value` itself or, if that cannot change, its equal."""
    known = source.refer(value)
    is_equal = f" or {source.refer(_same)}({expression}, {known})" if is_immutable(value) else ""
    return f"{expression} is {known}{is_equal}"


class State:
    """`checks` and `facts` hold for as long as the objects in `seen` stay as they were."""

    def __init__(self, source: Source, refuse: Callable[[str, str], None]) -> None:
        self.source, self._refuse = source, refuse
        self.checks: list[str] = []
        self.facts: list[Fact] = []
        self.seen: dict[int, Any] = {}
        self.names: set[str] = set()  # the attributes that any code so far has mentioned
        self.texts: set[str] = set()  # and its strings, which getattr may take for attributes
        self.has_computed_names = False
        self._holders: list[tuple[Any, str, set[str]]] = []  # with the attributes now watched
        self._queue: deque[tuple[Any, str]] = deque()

    def add(self, thing: Any, path: str) -> None:
        if not is_immutable(thing):
            self._queue.append((thing, path))

    def add_entry(self, mapping: dict[Any, Any], key: Any, path: str) -> None:
        value, refer = mapping.get(key, ABSENT), self.source.refer
        # An equal number or string may be another object, so for those, identity is too strict.
        if value is None or not is_immutable(value):
            self.facts.append(Fact("entry", mapping, key, value, path))
            self.add(value, path)
        else:
            self._add_value(f"{refer(mapping)}.get({refer(key)}, {refer(ABSENT)})", value, path)

    def catch_up(self) -> None:
        """Follow what was added, and any new names."""
        while True:
            while self._queue:
                thing, path = self._queue.popleft()
                if id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    self._visit(thing, path)
            for holder, path, watched in self._holders:
                for name in sorted(self._attributes_read(holder) - watched):
                    watched.add(name)
                    self._add_attribute(holder, name, f"{path}.{name}")
            if not self._queue:
                return

    def _visit(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if thing is ABSENT or isinstance(thing, _STATELESS) or kind in (Tensor, Parameter):
            return  # of a tensor, its shadow knows what was read
        if isinstance(thing, ModuleType):
            if origins.is_users(vars(thing)) or not _is_library(thing):
                self._holders.append((thing, path, set()))
        elif isinstance(thing, type):
            self._queue.extend((base, base.__name__) for base in thing.__bases__)
            if origins.is_users_class(thing):
                self._holders.append((thing, path, set()))
        elif isinstance(thing, FunctionType):
            self._visit_function(thing, path)
        elif origins.is_followed(kind) or isinstance(thing, _TRANSPARENT):
            self._visit_instance(thing, path)
        elif _is_wrapper(thing):
            self._visit_wrapped(thing, path)
        else:
            self._add_content(thing, path)

    def _visit_wrapped(self, wrapper: Any, path: str) -> None:
        for name in _WRAPPED:
            # Never through a __getattr__ or a property, which could do anything.
            found = inspect.getattr_static(wrapper, name, None)
            if isinstance(found, MemberDescriptorType | GetSetDescriptorType):
                found = getattr(wrapper, name)
            self.add(found, path)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        refer, is_users = self.source.refer, origins.is_users(function.__globals__)
        if is_users or hasattr(function, "__wrapped__"):
            self._holders.append((function, path, set()))
        if is_users:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if content := getattr(function, name):
                    self._add_value(f"{refer(function)}.{name}", content, f"{path}.{name}")
        elif hasattr(function, "__wrapped__"):  # a library's decorator, or jit itself
            self.add(function.__wrapped__, path)
            self._queue.extend((f, path) for f in getattr(function, "registry", {}).values())
            return
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                self._add_value(f"{refer(cell)}.cell_contents", cell.cell_contents, name)
            except ValueError:  # not assigned yet, so this trace has not read it
                continue

    def _visit_instance(self, thing: Any, path: str) -> None:
        self.add(type(thing), type(thing).__name__)
        if hasattr(thing, "__dict__"):
            self._add_length(vars(thing), f"the set of attributes of {path}")
        if type(thing) not in _COLLECTIONS:
            self._holders.append((thing, path, set()))
        if isinstance(thing, _COLLECTIONS):
            self._visit_collection(thing, path)
        if isinstance(thing, np.ndarray):
            self._add_content(thing.view(np.ndarray), path)
        if isinstance(thing, Op):
            self.names.update(["forward", "vjps"])
        if callable(thing):
            self._visit_wrapped(thing, path)
        # Modules find their layers and parameters by looking, not by name.
        attributes = _namespace(thing)
        self.names.update(name for name in attributes if _holds_parameters(attributes[name]))

    def _visit_collection(self, collection: Any, path: str) -> None:
        refer = self.source.refer
        if not isinstance(collection, tuple | frozenset):
            self._add_length(collection, path)
        if isinstance(collection, dict | set | deque):  # their order can change as well
            members = f"{refer(collection)}, {refer(list(collection))}"
            self._check(f"all(map({refer(operator.is_)}, {members}))", path)
        for index, member in enumerate(collection):
            self.add(member, f"{path}[{index}]")
            if isinstance(collection, list):
                self.facts.append(Fact("item", collection, index, member, path))
            elif isinstance(collection, dict) and len(collection) > 100:  # too many to compare
                self.facts.append(Fact("entry", collection, member, collection[member], path))
                self.add(collection[member], f"{path}[{member!r}]")
            elif isinstance(collection, dict):
                self.add_entry(collection, member, f"{path}[{member!r}]")

    def _attributes_read(self, holder: Any) -> set[str]:
        """The attributes that matter so far, with those whose absence does."""
        kind, own = type(holder), {*_namespace(holder)}
        if isinstance(holder, ModuleType) and not origins.is_users(vars(holder)):
            return own & self.names
        ancestors = holder.__mro__ if isinstance(holder, type) else kind.__mro__
        inherited = [
            name for base in filter(origins.is_users_class, ancestors) for name in vars(base)
        ]
        names = (self.names | self.texts) & {*own, *inherited, *slots_of(kind)}
        if isinstance(holder, ModuleType | FunctionType | type):  # whose length is not checked
            names |= {text for text in self.texts if text.isidentifier()}
        if (self.has_computed_names and kind is not FunctionType) or _has_hidden_readers(kind):
            everything = [*own, *slots_of(kind, with_autonns=False)]
            names.update(name for name in everything if not name.startswith(("__", "_abc")))
        return names - {"__dict__", "__weakref__"}

    def _add_attribute(self, holder: Any, name: str, path: str) -> None:
        if name in slots_of(type(holder)):
            arguments = ", ".join(map(self.source.refer, [holder, name, ABSENT]))
            self._add_value(f"getattr({arguments})", getattr(holder, name, ABSENT), path)
        elif hasattr(holder, "__dict__"):
            self.add_entry(_namespace(holder), name, path)

    def _add_length(self, collection: Any, path: str) -> None:
        if isinstance(collection, dict | list):
            self.facts.append(Fact("length", collection, None, len(collection), path))
        else:
            self._check(f"len({self.source.refer(collection)}) == {len(collection)}", path)

    def _add_value(self, expression: str, value: Any, path: str) -> None:
        self._check(still_gives(self.source, expression, value), path)
        self.add(value, path)

    def _add_content(self, thing: Any, path: str) -> None:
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


def _is_library(module: ModuleType) -> bool:
    return origins.package_of(module.__name__) in origins.LIBRARIES


def _is_wrapper(thing: Any) -> bool:
    """A method, descriptor or decorated function, whose only state is what it wraps."""
    return (
        inspect.isroutine(thing)
        or inspect.isdatadescriptor(thing)
        or isinstance(thing, functools.partial)
        or "__wrapped__" in getattr(thing, "__dict__", ())
    )


def _has_hidden_readers(kind: type) -> bool:
    """Whether it inherits methods from a library, which read attributes without our seeing."""
    return origins.is_users_class(kind) and not all(
        origins.is_followed(base) or base.__module__ in _STATELESS_BASES for base in kind.__mro__
    )


def _namespace(holder: Any) -> dict[str, Any]:
    if isinstance(holder, type):  # vars() of a class is a read-only view of this dict
        return gc.get_referents(vars(holder))[0]
    return getattr(holder, "__dict__", {})


def slots_of(kind: type, with_autonns: bool = True) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base) and base is not Tensor
        if with_autonns or not origins.is_autonns(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _holds_parameters(thing: Any, depth: int = 8) -> bool:
    if isinstance(thing, _COLLECTIONS):
        items = thing.values() if isinstance(thing, dict) else thing
        return depth > 0 and any(_holds_parameters(item, depth - 1) for item in items)
    return isinstance(thing, Parameter) or hasattr(type(thing), "named_parameters")
