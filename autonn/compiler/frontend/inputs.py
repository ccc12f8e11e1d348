"""What the function gets to see, for each of its arguments and for each place that it reads.

An array is always an input of the program. So is a tensor among the arguments, and so is a number
among them once it has been seen to change. Anything else is a constant, and has a guard.
"""

import copy
import dataclasses
import functools
from collections import ChainMap
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.frontend.contents import contents_of, differ, places_in, real
from autonn.compiler.frontend.libraries import Role, role_of, role_of_object
from autonn.compiler.frontend.patches import Patches
from autonn.compiler.frontend.places import ABSENT, Place, item_path, namespace_of, read, write
from autonn.compiler.frontend.source import Miss, is_immutable
from autonn.compiler.frontend.state import State
from autonn.compiler.frontend.tensors import Tensors
from autonn.compiler.frontend.trace import Trace
from autonn.compiler.frontend.tracers import Traced, TracedArray, flattened, tracer_type
from autonn.core.tensor import Tensor

MOST_ARGUMENTS = 10_000  # the leaves of all nests together
REMEMBERED_TRACES = 32
_CHANGING = object()


class History:
    """What a function's latest traces found, which tells what keeps changing."""

    def __init__(self) -> None:
        self.have_numbers_changed = False  # they tend to change together
        self._found: ChainMap[object, object] = ChainMap()

    def start_trace(self) -> None:
        self._found = ChainMap({}, *self._found.maps[:REMEMBERED_TRACES])

    def note_numbers(self, key: str, numbers: list[Any]) -> None:
        known = self._found.setdefault(("numbers", key), numbers)
        self.have_numbers_changed |= known != numbers

    def has_changed(self, key: object, content: object) -> bool:
        """Note what is at `key` now. Once that has changed, it counts as changing for good."""
        has_changed = self._found.get(key, content) is not content
        self._found[key] = _CHANGING if has_changed else content
        return has_changed


class Given(NamedTuple):
    """Something that may be another object in each call, and where the call finds it."""

    thing: Any
    expression: str
    path: str  # for messages
    is_argument: bool = True  # or else it lies in a place


class Nest(NamedTuple):
    """A list, dict or record among the arguments. The function sees a copy, with tracers in it."""

    given: Given
    shown: Any
    contents: list[object]  # those of `shown`, when last looked at

    def is_changed(self) -> bool:
        return differ(self.contents, contents_of(self.shown))


class Inputs:
    def __init__(self, trace: Trace, tensors: Tensors, history: History) -> None:
        self.trace, self.source, self.tensors, self.history = trace, trace.source, tensors, history
        self.state = State(trace, self._decide)
        self.nests: dict[int, Nest] = {}  # by the id of the original
        self.arrays: dict[int, tuple[Given, TracedArray]] = {}  # likewise
        self.expressions: dict[int, tuple[str, object]] = {}  # by the id of what is shown
        self.originals: dict[int, object] = {}  # likewise, for copies
        self._patches = Patches(trace)
        self._count = 0

    def bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments for the traced call."""
        is_other = f"list(kwargs) != {self.source.refer(list(kwargs))}" if kwargs else "kwargs"
        miss = self.source.refer(Miss("the names of the arguments changed"))
        self.source.lines.append(f"if {is_other}: return {miss}")
        self.source.lines += [] if args else ["[] = args"]
        numbers = [x for x in flattened((args, kwargs)) if tracer_type(x) and np.isscalar(x)]
        self.history.note_numbers("arguments", numbers)
        keys = [*range(len(args)), *kwargs]
        expressions = self._unpacked("args", args) + self._unpacked("kwargs.values()", kwargs)
        paths = [item_path("argument ", key) for key in keys]
        shown = list(map(self._bind, map(Given, [*args, *kwargs.values()], expressions, paths)))
        return shown[: len(args)], dict(zip(kwargs, shown[len(args) :], strict=True))

    def _unpacked(self, expression: str, items: Any) -> list[str]:
        names = [self.source.variable() for _ in items]
        self.source.lines += [f"[{', '.join(names)}] = {expression}"] if names else []
        return names

    def _decide(self, place: Place) -> None:
        content, holder = place.original, place.holder
        if _is_librarys(holder):
            # Its data is taken to be constant, but not every function is on the allow-list.
            is_function = callable(content) and hasattr(content, "__name__")
            if is_function or isinstance(content, ModuleType):
                self.state.add(content, place.path)
        elif not self.trace.skip_op and self.history.has_changed((id(holder), place.key), content):
            place.is_fixed = False
            expression = self.source.assign(place.expression(self.source))
            place.show(self._bind(Given(content, expression, place.path, is_argument=False)))
        elif isinstance(holder, type) and callable(content):  # a patch would not be bound alike
            self.state.add(content, place.path)
        else:
            place.show(self.fixed(content, place.path))

    # The same object in each call

    def fixed(self, thing: Any, path: str) -> Any:
        """What to show for `thing`."""
        if is_immutable(thing) or thing is ABSENT:
            return thing
        thing = real(thing)
        shown: Any = None
        if id(thing) in self.nests and self.nests[id(thing)].shown is not thing:
            cause = f"reaches {path} also as {self.nests[id(thing)].given.path}"
            self.trace.give_up(cause, "Use just one of the two names")
        elif tracer_type(thing) is TracedArray:
            return self._array(Given(thing, self.source.refer(thing), path, is_argument=False))
        elif _is_tuple(thing):
            items = [self.fixed(item, f"{path}[{i}]") for i, item in enumerate(thing)]
            self.state.add(type(thing), type(thing).__name__)
            shown = _like(thing, items) if differ(items, list(thing)) else None
        elif type(thing) is functools.partial:
            parts = self.fixed((thing.func, thing.args), path)
            self.state.add(thing.keywords, path)
            if parts[0] is not thing.func or parts[1] is not thing.args:
                shown = functools.partial(parts[0])
                shown.__setstate__((*parts, thing.keywords, vars(thing)))
        if shown is not None:
            self.originals[id(shown)] = thing
            return self._remember(shown, self.source.refer(thing))
        self.state.add(thing, path)
        return self._patches.patched(thing)

    def _remember(self, shown: Any, expression: str) -> Any:
        self.expressions[id(shown)] = expression, shown
        return shown

    # Perhaps another object in each call

    def _bind(self, given: Given) -> Any:
        given = given._replace(thing=real(given.thing))
        thing, expression, path, _ = given
        kind, reason = type(thing), f"{path} changed"
        self._count += 1
        if self._count > MOST_ARGUMENTS:
            self.trace.give_up(f"takes more than {MOST_ARGUMENTS:,} things", "Pass an array")
        if not self.trace.is_recording():
            return thing
        bind = self._binder(given)
        if bind is None:
            self.source.guard_same(expression, thing, reason)
            return self.fixed(thing, path)
        if kind is not np.ndarray or not thing.shape:  # else the program checks that itself
            self.source.guard_type(expression, kind, reason)
        return bind(given)

    def _binder(self, given: Given) -> Any:
        """The method that makes an input of `given`, if it should be one."""
        thing, _, path, is_argument = given
        kind, history = tracer_type(thing), self.history
        if kind is TracedArray:
            return self._array
        if isinstance(thing, Tensor) and not namespace_of(thing):
            return self._tensor
        if _is_tuple(thing) or type(thing) is slice:
            return self._tuple
        if not is_argument or id(thing) in self.state.reached:
            return None
        if kind:
            history.note_numbers(path, [thing])
            return self._number if history.have_numbers_changed else None
        if type(thing) is list or isinstance(thing, dict):
            return self._nest
        if _is_record(thing) and history.has_changed(path, thing):
            history.have_numbers_changed = True
            return self._nest
        return None

    def _array(self, given: Given) -> TracedArray:
        array, expression, path, is_argument = given
        if id(array) in self.arrays:  # one array has one tracer
            first, tracer = self.arrays[id(array)]
            if expression != first.expression:
                self.source.guard(f"{expression} is {first.expression}", f"{path} changed")
            return tracer
        tracer = TracedArray(self.trace, array, None, expression)
        tracer.is_callers, tracer.is_steady, tracer.loop = True, not is_argument, self.trace.program
        self.trace.add_input(tracer, expression)
        self.arrays[id(array)] = given, tracer
        return self._remember(tracer, expression)

    def _tensor(self, given: Given) -> Tensor:
        self.tensors.bind(given.thing, given.expression)
        return given.thing

    def _number(self, given: Given) -> Traced:
        kind: Any = tracer_type(given.thing)
        return kind(self.trace, given.thing, None, given.expression)

    def _tuple(self, given: Given) -> Any:
        thing, expression, path, _ = given
        if type(thing) is slice:
            items = [thing.start, thing.stop, thing.step]
            names = [f"{expression}.{name}" for name in ("start", "stop", "step")]
        else:
            self.state.add(type(thing), type(thing).__name__)
            self.source.guard(f"len({expression}) == {len(thing)}", f"{path} changed")
            items, names = list(thing), self._unpacked(expression, thing)
        shown = [
            self._bind(given._replace(thing=item, expression=name, path=f"{path}[{i}]"))
            for i, (item, name) in enumerate(zip(items, names, strict=True))
        ]
        return slice(*shown) if type(thing) is slice else _like(thing, shown)

    def _nest(self, given: Given) -> Any:
        (thing, expression, path, _), source = given, self.source
        if id(thing) in self.nests:
            first, shown, _ = self.nests[id(thing)]
            source.guard(f"{expression} is {first.expression}", f"{path} changed")
            return shown
        self.state.add(type(thing), type(thing).__name__)
        if isinstance(thing, dict):
            self.state.add(tuple(thing), path)
        shown = _shallow_copy(thing)
        self.nests[id(thing)] = Nest(given, shown, [])
        for (holder, key), name in zip(places_in(shown), self._contents(given), strict=True):
            is_item = holder is shown and isinstance(shown, dict | list)
            label = item_path(path, key) if is_item else f"{path}.{key}"
            write(holder, key, self._bind(Given(read(holder, key), name, label)))
        if not differ(contents_of(shown), contents_of(thing)):
            shown = thing
        self.nests[id(thing)] = Nest(given, shown, contents_of(shown))
        self.originals[id(shown)] = thing
        return self._remember(shown, expression)

    def _contents(self, nest: Given) -> list[str]:
        """A name for each thing that it holds, once a guard has checked its keys."""
        (thing, expression, path, _), refer = nest, self.source.refer
        places = places_in(thing)
        if type(thing) is list:
            condition, contents = f"len({expression}) == {len(thing)}", expression
        elif type(thing) is dict:
            condition, contents = f"[*{expression}] == {refer([*thing])}", f"{expression}.values()"
        else:
            condition = f"{refer(_keys)}({expression}) == {refer(_keys(thing))}"
            contents = f"{refer(_values)}({expression})"
        self.source.guard(condition, f"{path} changed")
        return self._unpacked(contents, places)

    def copy_back(self) -> None:
        """Make the changes in the original arguments that the function has made in their copies."""
        for nest in self.nests.values():
            if nest.shown is not nest.given.thing and nest.is_changed():
                _copy_into(nest.given.thing, nest.shown, self.original_of)
                nest.contents[:] = contents_of(nest.shown)

    def original_of(self, thing: object) -> object:
        return self.originals[id(thing)] if id(thing) in self.originals else real(thing)

    def guard_identities(self, is_compared: bool) -> None:
        """Two objects in the trace must be two in each call, if the code could tell."""
        reached = self.state.reached
        for given, _, _ in self.nests.values():
            if id(given.thing) in reached:
                self.source.guard_same(given.expression, given.thing, f"{given.path} changed")
        givens = [nest.given for nest in self.nests.values()] + [x for x, _ in self.arrays.values()]
        apart = [f"id({x.expression})" for x in givens if id(x.thing) not in reached]
        self.source.guard_distinct(apart * is_compared, set(reached), "one object is used twice")


def _is_librarys(holder: Any) -> bool:
    """Whether these are the globals of a trusted library, which must stay untouched."""
    return type(holder) is dict and "__spec__" in holder and role_of(holder) is not Role.FOLLOWED


def _is_tuple(thing: object) -> bool:
    return type(thing) is tuple or (isinstance(thing, tuple) and hasattr(thing, "_make"))


def _like(example: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return getattr(example, "_make", tuple)(items)


def _is_record(thing: object) -> bool:
    """Whether this is a plain holder of data, unlike a module or an optimiser."""
    kind = type(thing)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return not hasattr(kind, "named_parameters")
    if kind.__mro__[1:] != (object,) or role_of_object(kind) is not Role.FOLLOWED:
        return False
    is_data = (is_immutable(x) or isinstance(x, np.ndarray | Tensor) for x in contents_of(thing))
    return bool(places_in(thing)) and all(is_data) and not hasattr(kind, "__del__")


def _keys(nest: object) -> list[object]:
    return [key for _, key in places_in(nest)]


def _values(nest: object) -> list[object]:
    return [read(*place) for place in places_in(nest)]


def _shallow_copy(nest: Any) -> Any:
    """Without running any of the user's code, where that can be done."""
    if isinstance(nest, dict | list | SimpleNamespace):
        return copy.copy(nest)
    twin = object.__new__(type(nest))
    _copy_into(twin, nest, lambda content: content)
    return twin


def _copy_into(target: Any, nest: Any, convert: Any) -> None:
    if isinstance(target, list):
        target[:] = map(convert, nest)
        return
    for holder, key in places_in(target):
        if read(nest if holder is target else vars(nest), key) is ABSENT:
            write(holder, key, ABSENT)
    for holder, key in places_in(nest):
        write(target if holder is nest else vars(target), convert(key), convert(read(holder, key)))
