"""Finding the Python state that a function can read.

Code reaches state only through the names that it mentions. So we start from its arguments, globals
and closure, and follow the attributes with those names and the items of containers. Each place on
the way gets a guard. Whatever we come to must be on the allow-list, or be made of places itself.
"""

import dataclasses
import functools
import operator
import pickle
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from operator import attrgetter, methodcaller
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from autonn.compiler.errors import Line
from autonn.compiler.frontend.libraries import (
    Attachment,
    Role,
    is_distribution,
    is_trusted,
    role_of_object,
)
from autonn.compiler.frontend.places import ABSENT, Place, item_path, namespace_of, read, slots_of
from autonn.compiler.frontend.source import is_immutable, is_same
from autonn.compiler.frontend.trace import Trace
from autonn.core import fields
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor

MOST_PLACES = 50_000

# Code that computes names mentions a pattern: "layer*" for getattr(self, f"layer{i}").
ANY_NAME = "*"
ANY_FIELD = "<fields>"  # of a dataclass
ANY_OWN = "<own>"  # of `self`, which is a module or else of one of the user's classes
AS_TEXT = "<text>"  # which for a SimpleNamespace shows all that it holds

_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_PLAIN_BASES = (*_COLLECTIONS, object, OrderedDict, defaultdict, SimpleNamespace)
# The fields of a tensor are watched by `Tensors`.
_STATELESS = {
    Tensor,
    Parameter,
    object,
    CodeType,
    MemberDescriptorType,
    operator.itemgetter,
}
_STATELESS |= {type(vars(Line)["file"])}  # the field of a named tuple
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_COMPUTE_NAMES = {getattr, hasattr, setattr, delattr, vars, attrgetter, methodcaller}
_IS_IMMUTABLE_TYPE = 1 << 8  # among a class's flags; only classes written in C have it
_CACHED = ("__slotnames__", "__annotations__", "__annotations_cache__")
_OUTSIDE = "Do that outside the function, and pass in what it gives"


class Holder(NamedTuple):
    """An object whose attributes become places once the code mentions them."""

    thing: Any
    path: str
    names: frozenset[str]
    is_frameworks: bool  # whether it has methods that run without our following their lines


class Members(NamedTuple):
    """A container, or the namespace of an object, and what iterating over it gave."""

    holder: Any
    members: list[object]
    path: str
    line: Line | None
    is_namespace: bool

    def is_unchanged(self) -> bool:
        now, then = list(self.holder), self.members
        if self.is_namespace:  # Python adds these to a class when they are first asked for
            now, then = ([x for x in names if x not in _CACHED] for names in (now, then))
        is_list = isinstance(self.holder, list)  # whose items are places
        return len(now) == len(then) and (is_list or all(map(operator.is_, now, then)))


class State:
    """All that the code so far can reach. Each new place is handed to `decide`."""

    def __init__(self, trace: Trace, decide: Callable[[Place], None]) -> None:
        self.trace, self._decide = trace, decide
        # All of these only grow, so that `rewind` can cut them back.
        self.places: dict[tuple[int, object], Place] = {}
        self.collections: dict[int, Members] = {}
        self.instances: dict[int, tuple[object, type, str]] = {}
        self.classes: dict[int, tuple[type, dict[str, object]]] = {}  # autonn's, with their entries
        self.reached: dict[int, object] = {}  # by id; all are older than the call
        self.codes: dict[CodeType, None] = {}  # of the functions among them
        self.scanned: dict[object, CodeType] = {}  # the lines whose names have been followed
        self._holders: dict[int, Holder] = {}
        self._names: dict[str, None] = {}
        self._framework_names: dict[str, None] = {}  # these matter only to its own classes
        self._queue: deque[tuple[object, str]] = deque()

    def mark(self) -> list[int]:
        return [len(table) for table in self._tables()]

    def rewind(self, mark: list[int]) -> None:
        """Forget what was found since `mark`."""
        self._queue.clear()
        for place in list(self.places.values())[mark[0] :]:
            place.restore()
        for table, length in zip(self._tables(), mark, strict=True):
            while len(table) > length:
                table.popitem()

    def _tables(self) -> list[dict[Any, Any]]:
        found = self.places, self.collections, self.instances, self.classes, self.reached
        return [*found, self.codes, self.scanned, self._holders, self._names, self._framework_names]

    def changes(self, mark: list[int] | None = None) -> list[Place | Members]:
        """What is no longer as it was found. With a `mark`, only among the later finds."""
        places, collections = list(self.places.values()), list(self.collections.values())
        if mark:
            places, collections = places[mark[0] :], collections[mark[1] :]
        changed = [x for x in places if not is_same(read(x.holder, x.key), x.shown)]
        return [*(x for x in collections if not x.is_unchanged()), *changed]

    # Growing

    def add(self, thing: object, path: str) -> None:
        """Note that the function can reach `thing`. `follow` looks into it."""
        if id(thing) not in self.reached and thing is not ABSENT and not is_immutable(thing):
            self.reached[id(thing)] = thing
            self._queue.append((thing, path))

    def add_place(self, holder: object, key: object, path: str) -> None:
        if (id(holder), key) not in self.places:
            place = self.places[id(holder), key] = Place(holder, key, path, self.trace.line)
            self._decide(place)

    def mention(self, names: Iterable[str], by_framework: bool = False) -> None:
        """Note that the code may use attributes with these names, of any object."""
        known = self._framework_names if by_framework else self._names
        if new := {name for name in names if name not in known}:
            known.update(dict.fromkeys(new))
            for holder in list(self._holders.values()):
                if not by_framework or holder.is_frameworks:
                    self._add_attributes(holder, new)

    def is_mentioned(self, name: str) -> bool:
        return name in self._names

    def follow(self) -> None:
        while self._queue and self.trace.is_recording():
            self._visit(*self._queue.popleft())

    # Looking into each kind of thing

    def _visit(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if kind in _STATELESS or issubclass(kind, Attachment):
            return
        if isinstance(thing, ModuleType):
            self._add_holder(thing, path, [*vars(thing), *_lazy_names(thing)], ["__getattr__"])
        elif isinstance(thing, type):
            self._visit_class(thing, path)
        elif kind is FunctionType:
            self._visit_function(thing, path)
        elif kind in _WRAPPERS:
            for name in _WRAPPERS[kind]:
                self.add(getattr(thing, name), path)
        elif kind in _COMPUTE_NAMES or (kind is BuiltinFunctionType and thing in _COMPUTE_NAMES):
            self.mention([ANY_NAME])
        elif kind in (BuiltinFunctionType, MethodWrapperType) and _is_method(thing):
            self.mention([ANY_NAME] if thing.__name__.startswith("format") else [])
            self.add(thing.__self__, path)
        elif hasattr(kind, "__get__") and hasattr(thing, "__objclass__"):  # a method written in C
            self.add(thing.__objclass__, path)
        elif kind.__module__.startswith("pandas"):
            self._refuse(thing, path)
        elif _is_plain_class(kind) and role_of_object(kind) not in (Role.NUMERICAL, Role.EFFECTS):
            self._visit_instance(thing, path)
        else:
            self._visit_library_object(thing, path)

    def _visit_library_object(self, thing: Any, path: str) -> None:
        """A trusted function needs no guard. An object like a poly1d is compared by its pickle."""
        is_function = callable(thing) and hasattr(thing, "__name__")
        if is_function and is_trusted(thing) and not hasattr(thing, "cache_info"):
            return
        is_numerical = role_of_object(type(thing)) is Role.NUMERICAL
        if is_numerical and is_distribution(thing) and callable(thing):
            return  # a whole family, such as scipy.stats.norm, which has no parameters
        if is_function or not is_numerical or (known := _pickled(thing)) is None:
            self._refuse(thing, path)
        else:
            refer = self.trace.source.refer
            condition = f"{refer(_pickled)}({refer(thing)}) == {refer(known)}"
            self.trace.source.guard(condition, f"{path} changed")

    def _refuse(self, thing: object, path: str) -> None:
        module = str(getattr(thing, "__module__", None) or type(thing).__module__)
        if "random" in module:
            cause, remedy = f"draws random numbers with {path}", "Use an.rand or an.randn"
        elif thing is print or "logging" in module:
            cause, remedy = f"calls {path}", "Return the values, and show them outside"
        elif module.startswith("pandas") and hasattr(thing, "to_numpy"):
            cause, remedy = f"uses {path}, a pandas {type(thing).__name__}", "Pass its .to_numpy()"
        elif thing is type:
            cause, remedy = "calls type(), which would show a tracer", "Use isinstance"
        elif callable(thing):
            cause, remedy = f"uses {path}, which may not give the same in every call", _OUTSIDE
        else:
            kind = type(thing).__name__
            cause, remedy = f"uses {path}, a {kind} whose state cannot be checked", _OUTSIDE
        self.trace.cannot_record(cause, remedy)

    def _visit_class(self, kind: type, path: str) -> None:
        namespace, role = namespace_of(kind), role_of_object(kind)
        is_in_c = kind.__flags__ & _IS_IMMUTABLE_TYPE
        if kind in _COMPUTE_NAMES:
            self.mention([ANY_NAME])
        if is_in_c or role not in (Role.FOLLOWED, Role.FRAMEWORK, Role.ENGINE):
            if not (is_trusted(kind) or kind in _PLAIN_BASES or kind is type(None)):
                self._refuse(kind, path)
            return
        for base in (*kind.__bases__, type(kind)):
            if base is not type:
                self.add(base, base.__name__)
        if role is Role.FOLLOWED:
            # Python calls special methods without any code mentioning them.
            special = [name for name, x in namespace.items() if name[:2] == "__" and _is_code(x)]
            self._add_holder(kind, path, namespace, special)
        elif kind.__module__.startswith("autonn."):  # only a patch by the user could change it
            self.classes[id(kind)] = kind, dict(namespace)
            for name, method in namespace.items():
                if type(method) is FunctionType and role_of_object(method) is Role.FOLLOWED:
                    self.add(method, f"{path}.{name}")

    def _visit_function(self, function: FunctionType, path: str) -> None:
        role, code = role_of_object(function), function.__code__
        if role is not Role.FOLLOWED and not is_trusted(function):
            self._refuse(function, path)
        self.codes[code] = None
        if role is Role.FOLLOWED:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.add_place(function, name, f"{path}.{name}")
            self.reached.update((id(cell), cell) for cell in function.__closure__ or ())
            self._add_holder(function, path, [*vars(function), *code.co_freevars])
        elif hasattr(function, "__wrapped__"):  # a decorator, or jit itself
            for wrapped in (function.__wrapped__, *getattr(function, "registry", {}).values()):
                self.add(wrapped, path)
        elif role is not Role.NUMERICAL:
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self.add_place(cell, "cell_contents", name)

    def _visit_instance(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if kind not in _COLLECTIONS:
            self.instances[id(thing)] = thing, kind, path
            self.add(kind, kind.__name__)
            own = namespace_of(thing)
            # An attribute of the instance may come to hide one of its class.
            inherited = (name for base in kind.__mro__[:-1] for name in vars(base))
            names = [*own, *inherited] if kind.__dictoffset__ else slots_of(kind)
            is_module = hasattr(kind, "named_parameters")  # which looks at every attribute
            always = [name for name in own if is_module and _holds_parameters(own[name])]
            always += ["forward", "vjps", "rules", "backward"] if isinstance(thing, Op) else []
            if "__wrapped__" in names:  # as in a compiled module, whose programs are no state
                always.append("__wrapped__")
                names = always if role_of_object(kind) is Role.ENGINE else names
            self._add_holder(thing, path, names, always)
        if isinstance(thing, defaultdict):
            self.add(thing.default_factory, path)
        if isinstance(thing, _COLLECTIONS):
            self._visit_collection(thing, path)

    def _visit_collection(self, collection: Any, path: str) -> None:
        members = list(collection)
        if len(self.places) + len(members) > MOST_PLACES:
            self.trace.cannot_record(
                f"reads {path}, which is too long to check", "Make it an array"
            )
            return
        if not isinstance(collection, tuple | frozenset):
            found = Members(collection, members, path, self.trace.line, is_namespace=False)
            self.collections[id(collection)] = found
        for index, member in enumerate(members):
            if not isinstance(collection, list):
                self.add(member, f"{path}[{index}]")
            if isinstance(collection, dict | list):
                key = member if isinstance(collection, dict) else index
                self.add_place(collection, key, item_path(path, key))

    def _add_holder(
        self, thing: object, path: str, names: Iterable[str], always: Iterable[str] = ()
    ) -> None:
        is_frameworks = _has_framework_base(thing if isinstance(thing, type) else type(thing))
        holder = Holder(thing, path, frozenset(names) - _NEVER_STATE, is_frameworks)
        self._holders[id(thing)] = holder
        is_library = isinstance(thing, ModuleType) and role_of_object(thing) is not Role.FOLLOWED
        if (isinstance(thing, type) or type(thing).__dictoffset__) and not is_library:
            namespace = namespace_of(thing)  # it must not gain attributes
            found = Members(namespace, list(namespace), path, self.trace.line, is_namespace=True)
            self.collections[id(namespace)] = found
        mentioned = {*always, *self._names}
        if is_frameworks:
            mentioned.update(self._framework_names)
        self._add_attributes(holder, mentioned)

    def _add_attributes(self, holder: Holder, mentioned: set[str]) -> None:
        thing, names = holder.thing, holder.names & mentioned
        starts = tuple(name[:-1] for name in mentioned if name.endswith(ANY_NAME))
        if ANY_FIELD in mentioned and dataclasses.is_dataclass(type(thing)):
            starts += ("",)
        if ANY_OWN in mentioned and _may_be_self(thing):
            starts += ("",)
        if AS_TEXT in mentioned and isinstance(thing, SimpleNamespace):
            names |= {name for name, x in vars(thing).items() if is_immutable(x)}
        if starts:
            names |= {name for name in _computable_names(holder) if name.startswith(starts)}
        for name in sorted(names):
            path = f"{holder.path}.{name}"
            if type(thing) is FunctionType and name in thing.__code__.co_freevars:
                cell = (thing.__closure__ or ())[thing.__code__.co_freevars.index(name)]
                self.add_place(cell, "cell_contents", name)
                if name not in vars(thing):
                    continue
            if isinstance(thing, ModuleType) and name not in vars(thing):
                with self.trace.suspended():
                    getattr(thing, name, None)  # a library imports it on first use
            is_slot = type(getattr(type(thing), name, None)) is MemberDescriptorType
            is_direct = isinstance(thing, type) or is_slot
            self.add_place(thing if is_direct else namespace_of(thing), name, path)


_NEVER_STATE = frozenset(["__dict__", "__weakref__", "__class__", *fields.SLOTS, fields.PASSES])


def _computable_names(holder: Holder) -> set[str]:
    """What `getattr` with a computed name might find. Patches see to the numerical libraries."""
    thing = holder.thing
    if isinstance(thing, ModuleType) and role_of_object(thing) is not Role.FOLLOWED:
        return set()
    is_function = type(thing) is FunctionType  # whose closure has no names outside its code
    names = holder.names & vars(thing).keys() if is_function else holder.names
    return {name for name in names if not name.startswith(("__", "_abc"))}


def _may_be_self(thing: object) -> bool:
    """All but autonn's other objects, such as an optimiser's groups, which change in each step."""
    kind = type(thing)
    return not str(kind.__module__).startswith("autonn.") or hasattr(kind, "named_parameters")


def _lazy_names(module: ModuleType) -> list[str]:
    is_lazy = "__getattr__" in vars(module) and role_of_object(module) is Role.NUMERICAL
    return dir(module) if is_lazy else []


def _is_code(thing: object) -> bool:
    is_field = type(thing) in (GetSetDescriptorType, MemberDescriptorType)
    return not is_field and (callable(thing) or hasattr(type(thing), "__get__"))


def _is_method(function: Any) -> bool:
    return not (function.__self__ is None or isinstance(function.__self__, ModuleType))


def _is_plain_class(kind: type) -> bool:
    """Whether its instances keep all their state in attributes and items."""
    in_c = (base for base in kind.__mro__ if base.__flags__ & _IS_IMMUTABLE_TYPE)
    return all(base in _PLAIN_BASES or base.__module__ == "typing" for base in in_c)


def _has_framework_base(kind: type) -> bool:
    bases = (base for base in kind.__mro__ if not base.__flags__ & _IS_IMMUTABLE_TYPE)
    return any(role_of_object(base) is not Role.FOLLOWED for base in bases)


def _holds_parameters(thing: object, depth: int = 8) -> bool:
    if issubclass(type(thing), _COLLECTIONS):
        items: Any = thing.values() if isinstance(thing, dict) else thing
        return depth > 0 and any(_holds_parameters(item, depth - 1) for item in items)
    is_vacant = thing is None and depth == 8  # as a bias may be
    return is_vacant or isinstance(thing, Parameter) or hasattr(type(thing), "named_parameters")


def _pickled(thing: object) -> bytes | None:
    try:
        return pickle.dumps(thing)
    except Exception:  # pickle raises whatever the object does
        return None
