"""Python objects as places: all that can be reached from a root by the names known so far."""

import _thread
import functools
import inspect
import operator
import re
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import Field
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.compiled import Programs
from autonn.compiler.source import is_immutable
from autonn.compiler.tracing.facts import Facts, namespace_of
from autonn.compiler.tracing.places import ABSENT, ITEM, Place, item_path
from autonn.compiler.tracing.proxies import Proxy
from autonn.compiler.tracing.tracer import OpTrace
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor
from autonn.core.values import Tracer

_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_STATELESS = (CodeType, np.ufunc, _thread.LockType, _thread.RLock, Tracer, Proxy, Programs, Field)
_STATELESS_BASES = ("abc", "builtins", "collections.abc", "contextlib", "enum", "typing")
_WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "fset", "func", "args", "keywords")
_NEVER_STATE = {"__dict__", "__weakref__", "__slotnames__", "__annotations__", "__annotate_func__"}
# Python manages without these, so adding one to a class changes what works already.
_OPTIONAL = "bool len eq hash init getattr getattribute setattr repr str iadd isub imul itruediv"


class _Holder:
    """An object whose attributes become places as the code mentions them."""

    def __init__(self, thing: Any, path: str, owner: str | None) -> None:
        self.thing, self.path, self.owner = thing, path, owner  # as for a `Place`
        self.own, self.slots = set(namespace_of(thing)), origins.slots_of(type(thing))
        # An instance may come to hide what it inherits, so the absence of those matters too.
        inherited = _inherited(thing if isinstance(thing, type) else type(thing))
        self.unwatched = {*self.own, *inherited, *self.slots} - _NEVER_STATE
        self.watched: set[str] = set()
        self.is_read_unseen = _has_hidden_readers(type(thing))


class State:
    """Finds places, and hands each to `decide`, which has it checked or makes an input of it."""

    def __init__(self, tracer: OpTrace, facts: Facts, decide: Callable[[Place], None]) -> None:
        self.tracer, self.facts, self._decide = tracer, facts, decide
        self.names: set[str] = set()  # the attributes that any code so far has mentioned
        self.texts: set[str] = set()  # and its strings, which getattr may take for attributes
        self.users_names = {f"__{name}__" for name in _OPTIONAL.split()}  # their absence matters
        self.has_computed_names = False
        self.libraries: set[str] = set()  # the installed packages that were reached
        self._visited: set[int] = set()
        self._holders: list[_Holder] = []
        self._queue: deque[tuple[Any, str]] = deque()

    def add(self, thing: Any, path: str) -> None:
        if not is_immutable(thing):
            self.tracer.captured[id(thing)] = thing
            self._queue.append((thing, path))

    def add_text(self, text: str) -> None:
        self.texts.update([text] if text.isidentifier() else ())
        for replacement in re.findall(r"\{\w*\.[\w.]+", text):  # as in "{0.rate}".format(options)
            self.names.update(replacement.split(".")[1:])

    def add_variable(self, holder: Any, name: str, path: str, owner: str | None = None) -> None:
        mentioned = path if type(holder) is CellType else name
        if place := self.tracer.places.add(holder, name, path, owner, mentioned):
            if type(place.original) is str:
                self.add_text(place.original)
            self._decide(place)

    def add_instance(self, thing: Any, path: str, owner: str | None = None) -> None:
        self.add(type(thing), type(thing).__name__)
        self._add_holder(thing, path, owner)
        # Modules find their layers and parameters by looking, not by name.
        attributes = namespace_of(thing)
        self.names.update(name for name in attributes if _holds_parameters(attributes[name]))

    def catch_up(self) -> None:
        """Follow what was added, and any new names."""
        while True:
            while self._queue:
                thing, path = self._queue.popleft()
                if id(thing) not in self._visited:
                    self._visited.add(id(thing))
                    self._visit(thing, path)
            for holder in self._holders:
                for name in sorted(self._attributes_read(holder)):
                    self._add_attribute(holder, name)
            if not self._queue:
                return

    def _visit(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if is_stateless(thing) or kind in (Tensor, Parameter):
            return  # of a tensor, its shadow knows what was read
        if isinstance(thing, ModuleType):
            self.libraries.add(origins.package_of(thing.__name__))
            self._add_holder(thing, path)
        elif isinstance(thing, type):
            self._visit_class(thing, path)
        elif isinstance(thing, FunctionType):
            self._visit_function(thing, path)
        elif _is_transparent(kind):
            self._visit_instance(thing, path)
        elif _is_wrapper(thing):
            self.libraries.add(origins.package_of(getattr(thing, "__module__", None)))
            self._visit_wrapped(thing, path)
        else:
            self.has_computed_names |= kind in (operator.attrgetter, operator.methodcaller)
            self.require_content(self.tracer.source.refer(thing), thing, path)

    def require_content(self, expression: str, thing: Any, path: str) -> bool:
        """Have a foreign object compared with its pickle in each run, if it has one."""
        try:
            self.tracer.source.require_content(expression, thing, path)
        except Exception:  # pickle raises whatever the object does
            cause = f"uses {path}, a {type(thing).__name__} whose state cannot be checked"
            self.tracer.refuse_later(cause, "Use it outside, and pass what it gives as an array")
            return False
        return True

    def _visit_class(self, kind: type, path: str) -> None:
        for base in (*kind.__bases__, type(kind)):
            self.add(base, base.__name__)
        if origins.is_users_class(kind):
            self._add_holder(kind, path)
            # Python calls these without any code mentioning them.
            methods = (name for name, x in vars(kind).items() if type(x) is FunctionType)
            self.names.update(name for name in methods if name.startswith("__"))
        elif origins.is_autonns(kind):  # only a patch could change these
            for name in _inherited(kind) - _NEVER_STATE:
                content = vars(kind).get(name, ABSENT)
                self.facts.entry(kind, name, content, f"{kind.__name__}.{name}")
                if type(content) is FunctionType and origins.is_users(content.__globals__):
                    self.add(content, f"{kind.__name__}.{name}")

    def _visit_wrapped(self, wrapper: Any, path: str) -> None:
        if origins.is_users_cache(wrapper):
            self.tracer.refuse_later(
                f"reaches the cache of {path} indirectly", "Call it by its name"
            )
        if type(wrapper) is functools.partial and origins.is_clock(wrapper.func):
            self.tracer.refuse_later(f"reaches the clock through {path}", "Pass the time in")
        for name in _WRAPPED:
            # Never through a __getattr__ or a property, which could do anything.
            found = inspect.getattr_static(wrapper, name, None)
            if isinstance(found, MemberDescriptorType | GetSetDescriptorType):
                found = getattr(wrapper, name)
            if type(found) is str:
                self.add_text(found)
            self.add(found, path)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        is_users = origins.is_users(function.__globals__)
        if is_users or hasattr(function, "__wrapped__"):
            self._add_holder(function, path)
        if is_users:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.add_variable(function, name, f"{path}.{name}")
        elif hasattr(function, "__wrapped__"):  # a library's decorator, or jit itself
            for wrapped in (function.__wrapped__, *getattr(function, "registry", {}).values()):
                self.add(wrapped, path)
            return
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            self.tracer.captured[id(cell)] = cell
            self.add_variable(cell, "cell_contents", name)

    def _visit_instance(self, thing: Any, path: str) -> None:
        if type(thing) not in _COLLECTIONS:
            self.facts.instance(thing, path)
            self.add_instance(thing, path)
        if isinstance(thing, _COLLECTIONS):
            self._visit_collection(thing, path)
        if isinstance(thing, np.ndarray):
            plain = thing.view(np.ndarray)
            self.require_content(self.tracer.source.refer(plain), plain, path)
        if isinstance(thing, Op):
            self.names.update(["forward", "vjps"])
        elif callable(thing) and not hasattr(type(thing), "named_parameters"):
            self._visit_wrapped(thing, path)

    def _visit_collection(self, collection: Any, path: str) -> None:
        source, places, members = self.tracer.source, self.tracer.places, list(collection)
        if isinstance(collection, dict | list):
            self.facts.length(collection, path)
        elif not isinstance(collection, tuple | frozenset):
            source.require(f"len({source.refer(collection)}) == {len(members)}", f"{path} changed")
        if members and isinstance(collection, dict | set | deque):  # their order can change as well
            arguments = ", ".join(map(source.refer, (operator.is_, collection, members)))
            source.require(f"all(map({arguments}))", f"{path} changed")
        if isinstance(collection, dict):
            places.expect_keys(collection, path, None, are_items=True)
        for index, member in enumerate(members):
            if not isinstance(collection, list):
                self.add(member, f"{path}[{index}]")
            if isinstance(collection, dict | list):
                key = member if isinstance(collection, dict) else index
                if place := places.add(collection, key, item_path(path, key), None, ITEM):
                    self._decide(place)

    def _add_holder(self, thing: Any, path: str, owner: str | None = None) -> None:
        self._holders.append(_Holder(thing, path, owner))
        if not isinstance(thing, ModuleType | type):
            namespace, owner = namespace_of(thing), owner and f"vars({owner})"
            self.tracer.places.expect_keys(namespace, path, owner, are_items=False)

    def _attributes_read(self, holder: _Holder) -> set[str]:
        """The attributes that have come to matter, with those whose absence does."""
        thing, kind = holder.thing, type(holder.thing)
        if kind is ModuleType and not origins.is_users(vars(thing)):
            added = self.users_names & self.tracer.places.assigned
            return (self.names & vars(thing).keys() | added) - holder.watched - _NEVER_STATE
        names = (holder.unwatched & self.names) | (holder.unwatched & self.texts)
        if isinstance(thing, ModuleType | FunctionType | type):  # whose length is not checked
            mentioned = self.texts if kind is FunctionType else self.texts | self.users_names
            names |= mentioned - holder.watched - _NEVER_STATE
        if (self.has_computed_names and kind is not FunctionType) or holder.is_read_unseen:
            everything = holder.unwatched & {*holder.own, *origins.slots_of(kind, False)}
            names.update(name for name in everything if not name.startswith(("__", "_abc")))
        return names

    def _add_attribute(self, holder: _Holder, name: str) -> None:
        holder.unwatched.discard(name)
        holder.watched.add(name)
        thing, path, owner = holder.thing, f"{holder.path}.{name}", holder.owner
        if isinstance(thing, type) or name in holder.slots:
            self.add_variable(thing, name, path, owner)
        elif hasattr(thing, "__dict__"):
            self.add_variable(vars(thing), name, path, owner and f"vars({owner})")


def is_stateless(thing: Any) -> bool:
    logger = getattr(sys.modules.get("logging"), "Logger", ())  # its calls are repeated instead
    return thing is ABSENT or issubclass(type(thing), (*_STATELESS, logger))


def is_foreign(thing: Any) -> bool:
    """Whether this is an object of which we can see no more than its pickle."""
    return not (
        is_immutable(thing)
        or is_stateless(thing)
        or isinstance(thing, ModuleType | type)
        or _is_transparent(type(thing))
        or _is_wrapper(thing)
    )


def _is_transparent(kind: type) -> bool:
    return issubclass(kind, _COLLECTIONS) or origins.is_namespace(kind) or origins.is_followed(kind)


def _is_wrapper(thing: Any) -> bool:
    """A method, descriptor or decorated function, whose only state is what it wraps."""
    return (
        inspect.isroutine(thing)
        or inspect.isdatadescriptor(thing)
        or isinstance(thing, functools.partial)
        or "__wrapped__" in getattr(thing, "__dict__", ())
    )


def _inherited(kind: type) -> set[str]:
    return {name for base in filter(origins.is_followed, kind.__mro__) for name in vars(base)}


def _has_hidden_readers(kind: type) -> bool:
    """Whether it inherits methods from a library, which read attributes without our seeing."""
    return origins.is_users_class(kind) and not all(
        origins.is_followed(base) or base.__module__ in _STATELESS_BASES for base in kind.__mro__
    )


def _holds_parameters(thing: Any, depth: int = 8) -> bool:
    if issubclass(type(thing), _COLLECTIONS):
        items = thing.values() if isinstance(thing, dict) else thing
        return depth > 0 and any(_holds_parameters(item, depth - 1) for item in items)
    return isinstance(thing, Parameter) or hasattr(type(thing), "named_parameters")
