"""What the function gets to see, for each of its arguments and for each place that it reads.

An array is always an input of the program. So is anything else that has been seen to change, as
far as that can be done. The rest is a constant, and is checked.
"""

import operator
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler import origins
from autonn.compiler.history import History
from autonn.compiler.kernels.calls import is_numeric_array
from autonn.compiler.source import fingerprint, is_immutable
from autonn.compiler.tracing import bytecode, understudies
from autonn.compiler.tracing.facts import Facts
from autonn.compiler.tracing.places import ABSENT, ITEM, Place, item_path
from autonn.compiler.tracing.prelude import Prelude
from autonn.compiler.tracing.proxies import Opaque, can_be_number, is_table, number_kind
from autonn.compiler.tracing.shadows import Shadows
from autonn.compiler.tracing.state import State, is_foreign
from autonn.compiler.tracing.traced import Traced
from autonn.compiler.tracing.tracer import OpTrace
from autonn.core.tensor import Tensor
from autonn.core.trees import builder_of, leaves

MOST_ITEMS = 4096  # a longer list of plain data is compared in one go, even if it changes


class Input(NamedTuple):
    """Something that may be another object in each run, and where the run finds it."""

    thing: Any
    expression: str
    path: str  # for messages
    has_changed: bool = False  # since an earlier trace, or is part of something that has


class Binder:
    """Holds all the parts of one trace, and decides what each thing that they find becomes.

    Without a `history`, only the arrays and tensors among the arguments become inputs.
    """

    def __init__(self, history: History | None, traces_new_arrays: bool = False) -> None:
        trace = OpTrace()
        self.trace, self.source, self.history = trace, trace.source, history
        self.facts = Facts()
        self.shadows = Shadows(trace, self.facts)
        self.state = State(trace, self.facts, self._decide)
        self.prelude = Prelude(self)
        self.varying: dict[int, str] = {}  # by id, the expressions of containers and records
        self.is_retrace = history is not None and not history.is_first_trace
        self.traces_new_arrays = traces_new_arrays  # such as np.zeros(3), which is slower
        self.has_guessed = False  # whether there is a stand-in for what could be a constant
        self.compares_identity = False  # whether the code so far uses `is`
        self._shown: dict[int, tuple[Input, Any]] = {}  # so that one object has one stand-in
        trace.original_of = self._original_of

    def bind_arguments(self, args: Any, kwargs: Any) -> Any:
        """The positional arguments for the trace. The keywords are changed in place."""
        pairs = (*enumerate(args), *kwargs.items())
        numbers = {f"argument [{key!r}]": x for key, x in pairs if can_be_number(x)}
        if self.history and self.history.has_changed("numbers", numbers, operator.eq):
            for path in numbers:  # they tend to change together
                self.history.expect_change(path)
        bound = self._items(Input(args, "args", "argument "))
        self._items(Input(kwargs, "kwargs", "argument "))
        return bound

    def _has_changed(self, key: Any, content: Any, is_same: Any = operator.is_) -> bool:
        return self.history is not None and self.history.has_changed(key, content, is_same)

    def _decide(self, place: Place) -> None:
        content = place.original
        if place.owner or self._has_changed((id(place.holder), place.key), content):
            expression = self.source.assign(place.expression(self.source))
            shown = self.bind(content, expression, place.path, has_changed=True)
        else:
            self.facts.place(place)
            shown = self._fixed(content, place.path, origins.is_library_namespace(place.holder))
        if isinstance(place.holder, type) and type(content) is BuiltinFunctionType:
            shown = staticmethod(shown) if shown is not content else shown  # or it would get `self`
        if type(place.holder) is FunctionType and place.key == "__code__":
            names = bytecode.UNDERSTUDIES.keys() if self.is_retrace else {"type", "id"}
            shown = bytecode.with_understudies(shown, names - place.holder.__globals__.keys())
        place.show(shown)

    # The same object in each run

    def _fixed(self, thing: Any, path: str, is_in_library: bool = False) -> Any:
        if is_immutable(thing) or thing is ABSENT:
            return thing
        self.trace.captured[id(thing)] = thing
        given = Input(thing, self.source.refer(thing), path)
        if id(thing) in self._shown:
            return self._again(given)
        shown = understudies.understudy_for(thing, self)
        if shown is thing and not (is_in_library and origins.is_librarys_own(thing)):
            shown = self._stand_in_for_fixed(given)
            self.state.add(thing if shown is thing else type(thing), path)
        return thing if shown is thing else self._remember(given, shown)

    def _stand_in_for_fixed(self, given: Input) -> Any:
        thing = given.thing
        if isinstance(thing, tuple) and builder_of(thing):
            items = [self._fixed(item, f"{given.path}[{i}]") for i, item in enumerate(thing)]
            return thing if all(map(operator.is_, items, thing)) else builder_of(thing)(items)
        if is_numeric_array(thing) and thing.dtype.isnative and self.history:
            return self._captured_array(given)
        return self.prelude.proxy(Opaque, given) if self._is_better_unread(thing) else thing

    def _is_better_unread(self, thing: Any) -> bool:
        """Whether to look into this object only once the function does."""
        if not is_foreign(thing) or is_table(thing):
            return is_foreign(thing) and self.history is not None
        try:
            fingerprint(thing)
        except Exception:  # pickle raises whatever the object does
            return True
        return origins.is_generator(thing)

    # Perhaps another object in each run

    def bind(self, thing: Any, expression: str, path: str, has_changed: bool = False) -> Any:
        """What to show for `thing`, which each run finds at `expression`."""
        given, kind = Input(thing, expression, path, has_changed), type(thing)
        if id(thing) in self._shown:
            return self._again(given)
        make_input = self._input_maker(given)
        if make_input is None:
            self.source.require_same(expression, thing, path)
            return self._fixed(thing, path)
        if kind is not np.ndarray or has_changed or not thing.shape:  # else the inputs' check will
            condition = f"type({expression}) is {self.source.refer(kind)}"
            self.source.require(condition, f"{path} changed")
        return make_input(given)

    def _input_maker(self, given: Input) -> Callable[[Input], Any] | None:
        """The method that stands in for any object of this one's type, if it needs one."""
        thing, kind = given.thing, type(given.thing)
        if is_numeric_array(thing):
            return self._array
        if isinstance(thing, Tensor):
            return self._tensor
        if kind is slice or (isinstance(thing, tuple) and builder_of(thing)):
            return self._slice if kind is slice else self._items
        if self._is_better_unread(thing):
            return lambda given: self._remember(given, self.prelude.proxy(Opaque, given))
        if kind in (list, dict) and id(thing) not in self.trace.captured:
            return self._container
        is_number = can_be_number(thing)
        can_vary = is_number or (_is_record(kind) and id(thing) not in self.trace.captured)
        if can_vary and (given.has_changed or self._has_changed(given.path, thing)):
            return self._number if is_number else self._record
        return None

    def _array(self, given: Input) -> Traced:
        if given.has_changed and given.thing.dtype.isnative:
            return self._remember(given, self._captured_array(given))
        return self._remember(given, self.trace.input(given.expression, given.thing))

    def _captured_array(self, given: Input) -> Traced:
        self.has_guessed = True
        return Traced(self.trace, None, given.thing).locked()

    def _tensor(self, given: Input) -> Tensor:
        tensor, expression, path, _ = given
        self.shadows.bind(tensor, expression)
        if hasattr(tensor, "__dict__"):
            self.source.require_same(expression, tensor, path)
            self.state.add(tensor, path)
        return tensor

    def _number(self, given: Input) -> Any:
        for function in bytecode.autonns_converters():
            self.state.add_variable(function, "__code__", function.__name__)
        return self.prelude.proxy(number_kind(given.thing), given)

    def _slice(self, given: Input) -> slice:
        thing, expression, path, has_changed = given
        bounds = ((getattr(thing, name), f".{name}") for name in ("start", "stop", "step"))
        return slice(
            *(self.bind(x, expression + end, path + end, has_changed) for x, end in bounds)
        )

    def _container(self, given: Input) -> Any:
        items, expression, path, has_changed = given
        self._vary(given)
        if type(items) is list and _is_plain_data(items):
            known, refer = fingerprint(items), self.source.refer
            has_changed = has_changed or self._has_changed(path, known, operator.eq)
            if not has_changed or len(leaves(items)) > MOST_ITEMS:
                self.source.require(
                    f"{refer(_holds)}({expression}, {refer(known)})", f"{path} changed"
                )
                return items
        return self._items(given._replace(has_changed=has_changed))

    def _record(self, given: Input) -> Any:
        """An object such as a dataclass stands for any with the same attributes."""
        record, expression, path, _ = given
        self._vary(given)
        if hasattr(record, "__dict__"):
            names = self.source.refer(list(vars(record)))
            self.source.require(f"list(vars({expression})) == {names}", f"{path} changed")
        self.state.add_instance(record, path, expression)
        return self._items(given._replace(has_changed=True)) if isinstance(record, dict) else record

    def _items(self, given: Input) -> Any:
        """A new tuple with what to show for each item, or else the list or dict, showing that."""
        (items, expression, path, has_changed), places, shown = given, self.trace.places, []
        self.state.add(type(items), type(items).__name__)
        keys = list(items) if isinstance(items, dict) else range(len(items))
        if isinstance(items, dict):
            places.expect_keys(items, path, expression, are_items=True)
        for key, name in zip(keys, self._unpacked(given), strict=True):
            label = item_path(path, key)
            shown.append(self.bind(items[key], name, label, has_changed))
            if isinstance(items, tuple):
                continue
            if place := places.add(items, key, label, expression, ITEM):
                place.show(shown[-1])
        return builder_of(items)(shown) if isinstance(items, tuple) else items

    def _unpacked(self, given: Input) -> list[str]:
        """A variable for each item."""
        (items, expression, path, _), source = given, self.source
        if not items:
            source.require(f"not {expression}", f"{path} changed")
            return []
        if isinstance(items, dict):
            source.require(f"list({expression}) == {source.refer(list(items))}", f"{path} changed")
            self.state.add(tuple(items), path)
            expression += ".values()"
        elif expression != "args":  # for which unpacking is check enough, and quicker
            source.require(f"len({expression}) == {len(items)}", f"{path} changed")
        names = [source.variable() for _ in items]
        source.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    # One object has one stand-in

    def _remember(self, given: Input, shown: Any) -> Any:
        self._shown[id(given.thing)] = given, shown
        if shown is not given.thing:
            self.source.alias(shown, given.expression)
        return shown

    def _vary(self, given: Input) -> None:
        self.varying[id(given.thing)] = given.expression
        self._remember(given, given.thing)

    def _again(self, given: Input) -> Any:
        first, shown = self._shown[id(given.thing)]
        if given.expression != first.expression:
            condition = f"{given.expression} is {first.expression}"
            self.source.require(condition, f"{given.path} is no longer {first.path}")
        return shown

    def originals(self) -> list[Any]:
        return [given.thing for given, _ in self._shown.values()]

    def _original_of(self, thing: Any) -> Any:
        """What `thing` was shown for, which must then be that very object in each run."""
        found = next((given for given, shown in self._shown.values() if shown is thing), None)
        if shadow := self.shadows.known.get(id(thing)):
            found = Input(thing, shadow.expression, "a tensor")
        if found:
            self.source.require_same(found.expression, found.thing, found.path)
        return found.thing if found else thing

    def require_same_sharing(self) -> None:
        """What was two objects in the trace must be two in each run, and one must be one."""
        self.shadows.require_same_sharing()
        captured, apart = self.trace.captured, []
        for key, (given, shown) in self._shown.items():
            is_compared = key in self.varying or (self.compares_identity and type(shown) is Traced)
            if key in self.varying and (key in captured or self.trace.callbacks):
                self.source.require_same(given.expression, given.thing, given.path)
            elif is_compared and key not in captured:
                apart.append(f"id({given.expression})")
        self.source.require_distinct(apart, set(captured), "one object is used twice")


def _is_record(kind: type) -> bool:
    """Whether this is a plain holder of attributes. Modules and optimisers keep their identity."""
    if issubclass(kind, dict) or origins.is_namespace(kind):
        return True
    bases = [base for base in kind.__mro__ if base.__module__ not in ("abc", "typing")][:-1]
    return bool(bases) and all(map(origins.is_users_class, bases))


def _is_plain_data(items: Any) -> bool:
    if type(items) in (list, tuple):
        return all(map(_is_plain_data, items))
    return is_immutable(items)


def _holds(items: Any, known: Any) -> bool:
    return _is_plain_data(items) and fingerprint(items) == known
